// Package message makes messages, and is all that the broker reads from their
// properties or writes into them: further routing keys, expiration, delay and
// history. Package record has the form in which they are stored.
//
// Every message passes Make before it is routed, and again when it is
// dead-lettered or moved. So its properties are always valid AMQP 0-9-1, whatever protocol
// it came by, and each of its parts fits the stored form.
package message

import (
	"errors"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
)

// Source tells Make how a message comes to be.
type Source struct {
	properties *amqp.Properties // nil if it is forwarded
	bodySize   uint64
	imported   bool
}

// Published is a new message, a client's or the broker's own. p is its
// properties, parsed. Its body may come after Make, and has the given size.
func Published(p *amqp.Properties, bodySize uint64) Source {
	return Source{properties: p, bodySize: bodySize}
}

// Imported is Published for a message that another broker has held. It lasts
// whatever its delivery mode, as that broker is about to forget it, and its
// history as a dead letter counts.
func Imported(p *amqp.Properties, bodySize uint64) Source {
	return Source{properties: p, bodySize: bodySize, imported: true}
}

// Forwarded is a stored message that goes on with another address or other
// headers, as a dead letter or in a move. What its properties decided when it
// was published stands: they no longer show its BCC keys, for one.
func Forwarded() Source { return Source{} }

// Make turns c into a message, or says why it cannot be one. The caller has set
// the exchange, the routing key, the encoded properties and any native form.
// Make fills in what the properties decide, and checks every length.
//
// It works in place, and allocates nothing for a message without CC or BCC.
func Make(c *record.Content, from Source) error {
	p := from.properties
	if p == nil {
		return c.CheckLengths(c.BodySize())
	}
	ttl, err := TTL(p)
	if err != nil {
		return err
	}
	c.TTL = ttl
	c.Priority = p.Priority
	c.Persistent = p.DeliveryMode == PersistentMode
	if len(p.Headers) > 0 {
		if err := takeExtraKeys(c, p); err != nil {
			return err
		}
	}
	if from.imported {
		c.Persistent = true
		_, c.DeadLetter = p.Headers.Get(historyHeader)
	}
	if c.Protocol == record.AMQP091 && len(c.Native) > 0 {
		return errors.New("the message has a native form, and names no protocol for it")
	}
	return c.CheckLengths(from.bodySize)
}
