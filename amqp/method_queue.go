package amqp

// QueueDeclare creates a queue, or checks one that exists.
type QueueDeclare struct {
	Queue                                           string
	Passive, Durable, Exclusive, AutoDelete, NoWait bool
	Arguments                                       Table
}

// ID implements [Method].
func (*QueueDeclare) ID() MethodID { return classQueue<<16 | 10 }

func (m *QueueDeclare) fields(c codec) codec {
	return c.reservedUint16().text(&m.Queue).
		bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait).table(&m.Arguments)
}

// QueueDeclareOk answers [QueueDeclare].
type QueueDeclareOk struct {
	Queue                       string
	MessageCount, ConsumerCount uint32
}

// ID implements [Method].
func (*QueueDeclareOk) ID() MethodID { return classQueue<<16 | 11 }

func (m *QueueDeclareOk) fields(c codec) codec {
	return c.text(&m.Queue).uint32(&m.MessageCount).uint32(&m.ConsumerCount)
}

// QueueBind routes messages from an exchange to a queue.
type QueueBind struct {
	Queue, Exchange, RoutingKey string
	NoWait                      bool
	Arguments                   Table
}

// ID implements [Method].
func (*QueueBind) ID() MethodID { return classQueue<<16 | 20 }

func (m *QueueBind) fields(c codec) codec {
	return c.reservedUint16().text(&m.Queue).text(&m.Exchange).text(&m.RoutingKey).bits(&m.NoWait).
		table(&m.Arguments)
}

// QueueBindOk answers [QueueBind].
type QueueBindOk struct{}

// ID implements [Method].
func (*QueueBindOk) ID() MethodID { return classQueue<<16 | 21 }

func (*QueueBindOk) fields(c codec) codec { return c }

// QueuePurge drops the messages that are waiting in a queue.
type QueuePurge struct {
	Queue  string
	NoWait bool
}

// ID implements [Method].
func (*QueuePurge) ID() MethodID { return classQueue<<16 | 30 }

func (m *QueuePurge) fields(c codec) codec {
	return c.reservedUint16().text(&m.Queue).bits(&m.NoWait)
}

// QueuePurgeOk answers [QueuePurge].
type QueuePurgeOk struct{ MessageCount uint32 }

// ID implements [Method].
func (*QueuePurgeOk) ID() MethodID { return classQueue<<16 | 31 }

func (m *QueuePurgeOk) fields(c codec) codec { return c.uint32(&m.MessageCount) }

// QueueDelete deletes a queue.
type QueueDelete struct {
	Queue                     string
	IfUnused, IfEmpty, NoWait bool
}

// ID implements [Method].
func (*QueueDelete) ID() MethodID { return classQueue<<16 | 40 }

func (m *QueueDelete) fields(c codec) codec {
	return c.reservedUint16().text(&m.Queue).bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
}

// QueueDeleteOk answers [QueueDelete].
type QueueDeleteOk struct{ MessageCount uint32 }

// ID implements [Method].
func (*QueueDeleteOk) ID() MethodID { return classQueue<<16 | 41 }

func (m *QueueDeleteOk) fields(c codec) codec { return c.uint32(&m.MessageCount) }

// QueueUnbind removes a queue's binding. Unlike [QueueBind], it has no NoWait.
type QueueUnbind struct {
	Queue, Exchange, RoutingKey string
	Arguments                   Table
}

// ID implements [Method].
func (*QueueUnbind) ID() MethodID { return classQueue<<16 | 50 }

func (m *QueueUnbind) fields(c codec) codec {
	return c.reservedUint16().text(&m.Queue).text(&m.Exchange).text(&m.RoutingKey).
		table(&m.Arguments)
}

// QueueUnbindOk answers [QueueUnbind].
type QueueUnbindOk struct{}

// ID implements [Method].
func (*QueueUnbindOk) ID() MethodID { return classQueue<<16 | 51 }

func (*QueueUnbindOk) fields(c codec) codec { return c }
