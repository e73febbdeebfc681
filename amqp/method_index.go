package amqp

// methodKind is what a method's id stands for.
type methodKind struct {
	name string
	new  func() Method
}

func kindOf[T any, M interface {
	*T
	Method
}](name string) methodKind {
	return methodKind{name, func() Method { return M(new(T)) }}
}

func indexByID(kinds ...methodKind) map[MethodID]methodKind {
	index := make(map[MethodID]methodKind, len(kinds))
	for _, kind := range kinds {
		index[kind.new().ID()] = kind
	}
	return index
}

var methodKinds = indexByID(
	kindOf[ConnectionStart]("connection.start"),
	kindOf[ConnectionStartOk]("connection.start-ok"),
	kindOf[ConnectionSecure]("connection.secure"),
	kindOf[ConnectionSecureOk]("connection.secure-ok"),
	kindOf[ConnectionTune]("connection.tune"),
	kindOf[ConnectionTuneOk]("connection.tune-ok"),
	kindOf[ConnectionOpen]("connection.open"),
	kindOf[ConnectionOpenOk]("connection.open-ok"),
	kindOf[ConnectionClose]("connection.close"),
	kindOf[ConnectionCloseOk]("connection.close-ok"),
	kindOf[ConnectionBlocked]("connection.blocked"),
	kindOf[ConnectionUnblocked]("connection.unblocked"),
	kindOf[ConnectionUpdateSecret]("connection.update-secret"),
	kindOf[ConnectionUpdateSecretOk]("connection.update-secret-ok"),
	kindOf[ChannelOpen]("channel.open"),
	kindOf[ChannelOpenOk]("channel.open-ok"),
	kindOf[ChannelFlow]("channel.flow"),
	kindOf[ChannelFlowOk]("channel.flow-ok"),
	kindOf[ChannelClose]("channel.close"),
	kindOf[ChannelCloseOk]("channel.close-ok"),
	kindOf[AccessRequest]("access.request"),
	kindOf[AccessRequestOk]("access.request-ok"),
	kindOf[ExchangeDeclare]("exchange.declare"),
	kindOf[ExchangeDeclareOk]("exchange.declare-ok"),
	kindOf[ExchangeDelete]("exchange.delete"),
	kindOf[ExchangeDeleteOk]("exchange.delete-ok"),
	kindOf[ExchangeBind]("exchange.bind"),
	kindOf[ExchangeBindOk]("exchange.bind-ok"),
	kindOf[ExchangeUnbind]("exchange.unbind"),
	kindOf[ExchangeUnbindOk]("exchange.unbind-ok"),
	kindOf[QueueDeclare]("queue.declare"),
	kindOf[QueueDeclareOk]("queue.declare-ok"),
	kindOf[QueueBind]("queue.bind"),
	kindOf[QueueBindOk]("queue.bind-ok"),
	kindOf[QueuePurge]("queue.purge"),
	kindOf[QueuePurgeOk]("queue.purge-ok"),
	kindOf[QueueDelete]("queue.delete"),
	kindOf[QueueDeleteOk]("queue.delete-ok"),
	kindOf[QueueUnbind]("queue.unbind"),
	kindOf[QueueUnbindOk]("queue.unbind-ok"),
	kindOf[BasicQos]("basic.qos"),
	kindOf[BasicQosOk]("basic.qos-ok"),
	kindOf[BasicConsume]("basic.consume"),
	kindOf[BasicConsumeOk]("basic.consume-ok"),
	kindOf[BasicCancel]("basic.cancel"),
	kindOf[BasicCancelOk]("basic.cancel-ok"),
	kindOf[BasicPublish]("basic.publish"),
	kindOf[BasicReturn]("basic.return"),
	kindOf[BasicDeliver]("basic.deliver"),
	kindOf[BasicGet]("basic.get"),
	kindOf[BasicGetOk]("basic.get-ok"),
	kindOf[BasicGetEmpty]("basic.get-empty"),
	kindOf[BasicAck]("basic.ack"),
	kindOf[BasicReject]("basic.reject"),
	kindOf[BasicRecoverAsync]("basic.recover-async"),
	kindOf[BasicRecover]("basic.recover"),
	kindOf[BasicRecoverOk]("basic.recover-ok"),
	kindOf[BasicNack]("basic.nack"),
	kindOf[ConfirmSelect]("confirm.select"),
	kindOf[ConfirmSelectOk]("confirm.select-ok"),
	kindOf[TxSelect]("tx.select"),
	kindOf[TxSelectOk]("tx.select-ok"),
	kindOf[TxCommit]("tx.commit"),
	kindOf[TxCommitOk]("tx.commit-ok"),
	kindOf[TxRollback]("tx.rollback"),
	kindOf[TxRollbackOk]("tx.rollback-ok"),
)
