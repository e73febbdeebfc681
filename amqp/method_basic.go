package amqp

// BasicQos limits how many deliveries may be unacknowledged.
type BasicQos struct {
	PrefetchSize  uint32
	PrefetchCount uint16
	Global        bool
}

// ID implements [Method].
func (*BasicQos) ID() MethodID { return classBasic<<16 | 10 }

func (m *BasicQos) fields(c codec) codec {
	return c.uint32(&m.PrefetchSize).uint16(&m.PrefetchCount).bits(&m.Global)
}

// BasicQosOk answers [BasicQos].
type BasicQosOk struct{}

// ID implements [Method].
func (*BasicQosOk) ID() MethodID { return classBasic<<16 | 11 }

func (*BasicQosOk) fields(c codec) codec { return c }

// BasicConsume starts a consumer.
type BasicConsume struct {
	Queue, ConsumerTag                string
	NoLocal, NoAck, Exclusive, NoWait bool
	Arguments                         Table
}

// ID implements [Method].
func (*BasicConsume) ID() MethodID { return classBasic<<16 | 20 }

func (m *BasicConsume) fields(c codec) codec {
	return c.reservedUint16().text(&m.Queue).text(&m.ConsumerTag).
		bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait).table(&m.Arguments)
}

// BasicConsumeOk answers [BasicConsume].
type BasicConsumeOk struct{ ConsumerTag string }

// ID implements [Method].
func (*BasicConsumeOk) ID() MethodID { return classBasic<<16 | 21 }

func (m *BasicConsumeOk) fields(c codec) codec { return c.text(&m.ConsumerTag) }

// BasicCancel ends a consumer. Either peer may send it.
type BasicCancel struct {
	ConsumerTag string
	NoWait      bool
}

// ID implements [Method].
func (*BasicCancel) ID() MethodID { return classBasic<<16 | 30 }

func (m *BasicCancel) fields(c codec) codec {
	return c.text(&m.ConsumerTag).bits(&m.NoWait)
}

// BasicCancelOk answers [BasicCancel].
type BasicCancelOk struct{ ConsumerTag string }

// ID implements [Method].
func (*BasicCancelOk) ID() MethodID { return classBasic<<16 | 31 }

func (m *BasicCancelOk) fields(c codec) codec { return c.text(&m.ConsumerTag) }

// BasicPublish precedes a message for an exchange. [ParsePublish] reads it
// without allocating.
type BasicPublish struct {
	Exchange, RoutingKey string
	Mandatory, Immediate bool
}

// ID implements [Method].
func (*BasicPublish) ID() MethodID { return BasicPublishID }

func (m *BasicPublish) fields(c codec) codec {
	return c.reservedUint16().shortBytes(&m.Exchange).shortBytes(&m.RoutingKey).
		bits(&m.Mandatory, &m.Immediate)
}

// BasicReturn precedes a mandatory message that reached no queue.
type BasicReturn struct {
	Code                       Code
	Text, Exchange, RoutingKey string
}

// ID implements [Method].
func (*BasicReturn) ID() MethodID { return classBasic<<16 | 50 }

func (m *BasicReturn) fields(c codec) codec {
	return c.code(&m.Code).shortBytes(&m.Text).shortBytes(&m.Exchange).shortBytes(&m.RoutingKey)
}

// BasicDeliver precedes a message for a consumer. [AppendDeliver] is the fast
// way to write it.
type BasicDeliver struct {
	ConsumerTag          string
	DeliveryTag          uint64
	Redelivered          bool
	Exchange, RoutingKey string
}

// ID implements [Method].
func (*BasicDeliver) ID() MethodID { return basicDeliverID }

func (m *BasicDeliver) fields(c codec) codec {
	return c.shortBytes(&m.ConsumerTag).uint64(&m.DeliveryTag).bits(&m.Redelivered).
		shortBytes(&m.Exchange).shortBytes(&m.RoutingKey)
}

// BasicGet asks a queue for one message.
type BasicGet struct {
	Queue string
	NoAck bool
}

// ID implements [Method].
func (*BasicGet) ID() MethodID { return classBasic<<16 | 70 }

func (m *BasicGet) fields(c codec) codec {
	return c.reservedUint16().text(&m.Queue).bits(&m.NoAck)
}

// BasicGetOk precedes the message that answers [BasicGet].
type BasicGetOk struct {
	DeliveryTag          uint64
	Redelivered          bool
	Exchange, RoutingKey string
	MessageCount         uint32
}

// ID implements [Method].
func (*BasicGetOk) ID() MethodID { return classBasic<<16 | 71 }

func (m *BasicGetOk) fields(c codec) codec {
	return c.uint64(&m.DeliveryTag).bits(&m.Redelivered).shortBytes(&m.Exchange).
		shortBytes(&m.RoutingKey).uint32(&m.MessageCount)
}

// BasicGetEmpty answers [BasicGet] when no message is waiting.
type BasicGetEmpty struct{}

// ID implements [Method].
func (*BasicGetEmpty) ID() MethodID { return classBasic<<16 | 72 }

func (*BasicGetEmpty) fields(c codec) codec { return c.reservedText() }

// BasicAck settles deliveries or, from the server, confirms publishes.
type BasicAck struct {
	DeliveryTag uint64
	Multiple    bool
}

// ID implements [Method].
func (*BasicAck) ID() MethodID { return BasicAckID }

func (m *BasicAck) fields(c codec) codec {
	return c.uint64(&m.DeliveryTag).bits(&m.Multiple)
}

// BasicReject refuses one delivery.
type BasicReject struct {
	DeliveryTag uint64
	Requeue     bool
}

// ID implements [Method].
func (*BasicReject) ID() MethodID { return classBasic<<16 | 90 }

func (m *BasicReject) fields(c codec) codec {
	return c.uint64(&m.DeliveryTag).bits(&m.Requeue)
}

// BasicRecoverAsync is a [BasicRecover] that gets no answer.
type BasicRecoverAsync struct{ Requeue bool }

// ID implements [Method].
func (*BasicRecoverAsync) ID() MethodID { return classBasic<<16 | 100 }

func (m *BasicRecoverAsync) fields(c codec) codec { return c.bits(&m.Requeue) }

// BasicRecover gives back all of a channel's unacknowledged deliveries.
type BasicRecover struct{ Requeue bool }

// ID implements [Method].
func (*BasicRecover) ID() MethodID { return classBasic<<16 | 110 }

func (m *BasicRecover) fields(c codec) codec { return c.bits(&m.Requeue) }

// BasicRecoverOk answers [BasicRecover].
type BasicRecoverOk struct{}

// ID implements [Method].
func (*BasicRecoverOk) ID() MethodID { return classBasic<<16 | 111 }

func (*BasicRecoverOk) fields(c codec) codec { return c }

// BasicNack refuses deliveries or, from the server, publishes.
type BasicNack struct {
	DeliveryTag       uint64
	Multiple, Requeue bool
}

// ID implements [Method].
func (*BasicNack) ID() MethodID { return classBasic<<16 | 120 }

func (m *BasicNack) fields(c codec) codec {
	return c.uint64(&m.DeliveryTag).bits(&m.Multiple, &m.Requeue)
}
