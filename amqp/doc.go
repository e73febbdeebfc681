// Package amqp is the wire format of AMQP 0-9-1 as RabbitMQ speaks it: frames,
// methods, message properties, field tables and reply codes. It reads from and
// appends to byte slices. Sockets, and the rules on which frame may follow
// which, belong to the caller.
//
// There are two ways in. [DecodeMethod] and [ParseTable] copy, and give
// ordinary Go values that may be kept. What every message passes through
// ([ParseFrame], [ParsePublish], [ParseAck], [ParseContentHeader], [Properties]
// and [RawTable]) allocates nothing and gives views of the input, which last
// only until the caller reuses its buffer.
//
// No input makes a decoder panic. Each failure is an [*Error] with the reply
// code to send to the peer.
package amqp
