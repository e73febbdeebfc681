package amqp

// ChannelOpen opens the channel that it is sent on.
type ChannelOpen struct{}

// ID implements [Method].
func (*ChannelOpen) ID() MethodID { return classChannel<<16 | 10 }

func (*ChannelOpen) fields(c codec) codec { return c.reservedText() }

// ChannelOpenOk answers [ChannelOpen].
type ChannelOpenOk struct{}

// ID implements [Method].
func (*ChannelOpenOk) ID() MethodID { return classChannel<<16 | 11 }

func (*ChannelOpenOk) fields(c codec) codec { return c.reservedLong() }

// ChannelFlow asks the peer to pause or resume sending messages.
type ChannelFlow struct{ Active bool }

// ID implements [Method].
func (*ChannelFlow) ID() MethodID { return classChannel<<16 | 20 }

func (m *ChannelFlow) fields(c codec) codec { return c.bits(&m.Active) }

// ChannelFlowOk answers [ChannelFlow].
type ChannelFlowOk struct{ Active bool }

// ID implements [Method].
func (*ChannelFlowOk) ID() MethodID { return classChannel<<16 | 21 }

func (m *ChannelFlowOk) fields(c codec) codec { return c.bits(&m.Active) }

// ChannelClose ends the channel. Cause is the method that failed, or 0.
type ChannelClose struct {
	Code  Code
	Text  string
	Cause MethodID
}

// ID implements [Method].
func (*ChannelClose) ID() MethodID { return ChannelCloseID }

func (m *ChannelClose) fields(c codec) codec {
	return c.code(&m.Code).text(&m.Text).methodID(&m.Cause)
}

// ChannelCloseOk answers [ChannelClose].
type ChannelCloseOk struct{}

// ID implements [Method].
func (*ChannelCloseOk) ID() MethodID { return ChannelCloseOkID }

func (*ChannelCloseOk) fields(c codec) codec { return c }

// AccessRequest is left over from AMQP 0-8. Old clients still send it, and its
// fields mean nothing.
type AccessRequest struct{}

// ID implements [Method].
func (*AccessRequest) ID() MethodID { return classAccess<<16 | 10 }

func (*AccessRequest) fields(c codec) codec {
	return c.reservedText().reservedBits()
}

// AccessRequestOk answers [AccessRequest].
type AccessRequestOk struct{ Ticket uint16 }

// ID implements [Method].
func (*AccessRequestOk) ID() MethodID { return classAccess<<16 | 11 }

func (m *AccessRequestOk) fields(c codec) codec { return c.uint16(&m.Ticket) }

// ConfirmSelect asks the server to confirm each publish on the channel.
type ConfirmSelect struct{ NoWait bool }

// ID implements [Method].
func (*ConfirmSelect) ID() MethodID { return classConfirm<<16 | 10 }

func (m *ConfirmSelect) fields(c codec) codec { return c.bits(&m.NoWait) }

// ConfirmSelectOk answers [ConfirmSelect].
type ConfirmSelectOk struct{}

// ID implements [Method].
func (*ConfirmSelectOk) ID() MethodID { return classConfirm<<16 | 11 }

func (*ConfirmSelectOk) fields(c codec) codec { return c }

// TxSelect makes the channel transactional.
type TxSelect struct{}

// ID implements [Method].
func (*TxSelect) ID() MethodID { return classTx<<16 | 10 }

func (*TxSelect) fields(c codec) codec { return c }

// TxSelectOk answers [TxSelect].
type TxSelectOk struct{}

// ID implements [Method].
func (*TxSelectOk) ID() MethodID { return classTx<<16 | 11 }

func (*TxSelectOk) fields(c codec) codec { return c }

// TxCommit applies the publishes and acknowledgements of the current
// transaction.
type TxCommit struct{}

// ID implements [Method].
func (*TxCommit) ID() MethodID { return classTx<<16 | 20 }

func (*TxCommit) fields(c codec) codec { return c }

// TxCommitOk answers [TxCommit].
type TxCommitOk struct{}

// ID implements [Method].
func (*TxCommitOk) ID() MethodID { return classTx<<16 | 21 }

func (*TxCommitOk) fields(c codec) codec { return c }

// TxRollback abandons the current transaction.
type TxRollback struct{}

// ID implements [Method].
func (*TxRollback) ID() MethodID { return classTx<<16 | 30 }

func (*TxRollback) fields(c codec) codec { return c }

// TxRollbackOk answers [TxRollback].
type TxRollbackOk struct{}

// ID implements [Method].
func (*TxRollbackOk) ID() MethodID { return classTx<<16 | 31 }

func (*TxRollbackOk) fields(c codec) codec { return c }
