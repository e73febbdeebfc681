package amqp

// ExchangeDeclare creates an exchange, or checks one that exists.
type ExchangeDeclare struct {
	Exchange, Type                                 string
	Passive, Durable, AutoDelete, Internal, NoWait bool
	Arguments                                      Table
}

// ID implements [Method].
func (*ExchangeDeclare) ID() MethodID { return classExchange<<16 | 10 }

func (m *ExchangeDeclare) fields(c codec) codec {
	return c.reservedUint16().text(&m.Exchange).text(&m.Type).
		bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait).table(&m.Arguments)
}

// ExchangeDeclareOk answers [ExchangeDeclare].
type ExchangeDeclareOk struct{}

// ID implements [Method].
func (*ExchangeDeclareOk) ID() MethodID { return classExchange<<16 | 11 }

func (*ExchangeDeclareOk) fields(c codec) codec { return c }

// ExchangeDelete deletes an exchange.
type ExchangeDelete struct {
	Exchange         string
	IfUnused, NoWait bool
}

// ID implements [Method].
func (*ExchangeDelete) ID() MethodID { return classExchange<<16 | 20 }

func (m *ExchangeDelete) fields(c codec) codec {
	return c.reservedUint16().text(&m.Exchange).bits(&m.IfUnused, &m.NoWait)
}

// ExchangeDeleteOk answers [ExchangeDelete].
type ExchangeDeleteOk struct{}

// ID implements [Method].
func (*ExchangeDeleteOk) ID() MethodID { return classExchange<<16 | 21 }

func (*ExchangeDeleteOk) fields(c codec) codec { return c }

// ExchangeBind routes messages from one exchange to another.
type ExchangeBind struct {
	Destination, Source, RoutingKey string
	NoWait                          bool
	Arguments                       Table
}

// ID implements [Method].
func (*ExchangeBind) ID() MethodID { return classExchange<<16 | 30 }

func (m *ExchangeBind) fields(c codec) codec {
	return c.reservedUint16().text(&m.Destination).text(&m.Source).text(&m.RoutingKey).
		bits(&m.NoWait).table(&m.Arguments)
}

// ExchangeBindOk answers [ExchangeBind].
type ExchangeBindOk struct{}

// ID implements [Method].
func (*ExchangeBindOk) ID() MethodID { return classExchange<<16 | 31 }

func (*ExchangeBindOk) fields(c codec) codec { return c }

// ExchangeUnbind removes a binding between exchanges.
type ExchangeUnbind struct {
	Destination, Source, RoutingKey string
	NoWait                          bool
	Arguments                       Table
}

// ID implements [Method].
func (*ExchangeUnbind) ID() MethodID { return classExchange<<16 | 40 }

func (m *ExchangeUnbind) fields(c codec) codec {
	return c.reservedUint16().text(&m.Destination).text(&m.Source).text(&m.RoutingKey).
		bits(&m.NoWait).table(&m.Arguments)
}

// ExchangeUnbindOk answers [ExchangeUnbind]. Its number really is 51, not 41.
type ExchangeUnbindOk struct{}

// ID implements [Method].
func (*ExchangeUnbindOk) ID() MethodID { return classExchange<<16 | 51 }

func (*ExchangeUnbindOk) fields(c codec) codec { return c }
