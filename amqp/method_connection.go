package amqp

// ConnectionStart opens the handshake with the server's SASL mechanisms and
// locales, each a list separated by spaces.
type ConnectionStart struct {
	VersionMajor, VersionMinor uint8
	ServerProperties           Table
	Mechanisms, Locales        string
}

// ID implements [Method].
func (*ConnectionStart) ID() MethodID { return ClassConnection<<16 | 10 }

func (m *ConnectionStart) fields(c codec) codec {
	return c.uint8(&m.VersionMajor).uint8(&m.VersionMinor).table(&m.ServerProperties).
		longBytes(&m.Mechanisms).longBytes(&m.Locales)
}

// ConnectionStartOk picks a mechanism and gives the first SASL response.
type ConnectionStartOk struct {
	ClientProperties            Table
	Mechanism, Response, Locale string
}

// ID implements [Method].
func (*ConnectionStartOk) ID() MethodID { return ClassConnection<<16 | 11 }

func (m *ConnectionStartOk) fields(c codec) codec {
	return c.table(&m.ClientProperties).text(&m.Mechanism).longBytes(&m.Response).text(&m.Locale)
}

// ConnectionSecure is a further SASL challenge.
type ConnectionSecure struct{ Challenge string }

// ID implements [Method].
func (*ConnectionSecure) ID() MethodID { return ClassConnection<<16 | 20 }

func (m *ConnectionSecure) fields(c codec) codec { return c.longBytes(&m.Challenge) }

// ConnectionSecureOk answers [ConnectionSecure].
type ConnectionSecureOk struct{ Response string }

// ID implements [Method].
func (*ConnectionSecureOk) ID() MethodID { return ClassConnection<<16 | 21 }

func (m *ConnectionSecureOk) fields(c codec) codec { return c.longBytes(&m.Response) }

// ConnectionTune offers the server's limits and a heartbeat interval in seconds.
// Zero means none.
type ConnectionTune struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

// ID implements [Method].
func (*ConnectionTune) ID() MethodID { return ClassConnection<<16 | 30 }

func (m *ConnectionTune) fields(c codec) codec {
	return c.uint16(&m.ChannelMax).uint32(&m.FrameMax).uint16(&m.Heartbeat)
}

// ConnectionTuneOk settles the limits and the heartbeat interval.
type ConnectionTuneOk struct {
	ChannelMax uint16
	FrameMax   uint32
	Heartbeat  uint16
}

// ID implements [Method].
func (*ConnectionTuneOk) ID() MethodID { return ClassConnection<<16 | 31 }

func (m *ConnectionTuneOk) fields(c codec) codec {
	return c.uint16(&m.ChannelMax).uint32(&m.FrameMax).uint16(&m.Heartbeat)
}

// ConnectionOpen picks a virtual host.
type ConnectionOpen struct{ VirtualHost string }

// ID implements [Method].
func (*ConnectionOpen) ID() MethodID { return ClassConnection<<16 | 40 }

func (m *ConnectionOpen) fields(c codec) codec {
	return c.text(&m.VirtualHost).reservedText().reservedBits()
}

// ConnectionOpenOk answers [ConnectionOpen].
type ConnectionOpenOk struct{}

// ID implements [Method].
func (*ConnectionOpenOk) ID() MethodID { return ClassConnection<<16 | 41 }

func (*ConnectionOpenOk) fields(c codec) codec { return c.reservedText() }

// ConnectionClose ends the connection. Cause is the method that failed, or 0.
type ConnectionClose struct {
	Code  Code
	Text  string
	Cause MethodID
}

// ID implements [Method].
func (*ConnectionClose) ID() MethodID { return ConnectionCloseID }

func (m *ConnectionClose) fields(c codec) codec {
	return c.code(&m.Code).text(&m.Text).methodID(&m.Cause)
}

// ConnectionCloseOk answers [ConnectionClose].
type ConnectionCloseOk struct{}

// ID implements [Method].
func (*ConnectionCloseOk) ID() MethodID { return ConnectionCloseOkID }

func (*ConnectionCloseOk) fields(c codec) codec { return c }

// ConnectionBlocked tells a client that the server has stopped reading its
// publishes.
type ConnectionBlocked struct{ Reason string }

// ID implements [Method].
func (*ConnectionBlocked) ID() MethodID { return ClassConnection<<16 | 60 }

func (m *ConnectionBlocked) fields(c codec) codec { return c.text(&m.Reason) }

// ConnectionUnblocked ends a [ConnectionBlocked].
type ConnectionUnblocked struct{}

// ID implements [Method].
func (*ConnectionUnblocked) ID() MethodID { return ClassConnection<<16 | 61 }

func (*ConnectionUnblocked) fields(c codec) codec { return c }

// ConnectionUpdateSecret replaces a credential that expires, such as a token.
type ConnectionUpdateSecret struct{ Secret, Reason string }

// ID implements [Method].
func (*ConnectionUpdateSecret) ID() MethodID { return ClassConnection<<16 | 70 }

func (m *ConnectionUpdateSecret) fields(c codec) codec {
	return c.longBytes(&m.Secret).text(&m.Reason)
}

// ConnectionUpdateSecretOk answers [ConnectionUpdateSecret].
type ConnectionUpdateSecretOk struct{}

// ID implements [Method].
func (*ConnectionUpdateSecretOk) ID() MethodID { return ClassConnection<<16 | 71 }

func (*ConnectionUpdateSecretOk) fields(c codec) codec { return c }
