package exchange

import (
	"errors"
	"math"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/leveret/leveret/amqp"
)

// consistentHash matches one binding, chosen by a hash of the routing key, a
// header or a property. A binding's key is its weight.
type consistentHash[D comparable] struct {
	// Bindings of one destination draw the same distance, so only the heaviest
	// can win, whichever was made first.
	candidates bag[candidate[D]]
	source     hashSource
}

// A hashSource says which part of a message is hashed.
type hashSource struct {
	part   messagePart
	header string
}

type messagePart uint8

const (
	partRoutingKey messagePart = iota
	partHeader
	partCorrelationID
	partMessageID
	partTimestamp
)

func parseHashSource(args amqp.Table) (hashSource, error) {
	header, hasHeader, err := stringArgument(args, "hash-header")
	if err != nil {
		return hashSource{}, err
	}
	property, hasProperty, err := stringArgument(args, "hash-property")
	switch {
	case err != nil:
		return hashSource{}, err
	case hasHeader && hasProperty:
		return hashSource{}, amqp.Errorf(amqp.PreconditionFailed,
			"hash-header and hash-property are mutually exclusive; declare the exchange with only one of them")
	case hasHeader:
		return hashSource{part: partHeader, header: header}, nil
	case !hasProperty:
		return hashSource{part: partRoutingKey}, nil
	case property == "correlation_id":
		return hashSource{part: partCorrelationID}, nil
	case property == "message_id":
		return hashSource{part: partMessageID}, nil
	case property == "timestamp":
		return hashSource{part: partTimestamp}, nil
	}
	return hashSource{}, amqp.Errorf(amqp.PreconditionFailed,
		"Unsupported property: %s; hash-property must be correlation_id, message_id or timestamp", property)
}

func stringArgument(args amqp.Table, name string) (s string, present bool, err error) {
	v, present := args.Get(name)
	s, isString := v.(string)
	if present && !isString {
		return "", true, amqp.Errorf(amqp.PreconditionFailed,
			"invalid arg '%s': received a value of type '%s', expected a string (longstr)", name, amqp.TypeName(v))
	}
	return s, present, nil
}

// hash must never change: see rendezvous.go. A part that is missing hashes as
// the empty string, so all such messages share one destination.
func (s hashSource) hash(m *Message) uint64 {
	var v value
	switch p := m.Properties; {
	case s.part == partRoutingKey && len(m.Keys) > 0:
		v.data = m.Keys[0]
	case p == nil:
	case s.part == partHeader:
		for name, raw := range p.Headers.All() {
			if string(name) == s.header { // the last of a repeated header counts
				v = valueOf(raw)
			}
		}
	case s.part == partCorrelationID && p.Present&amqp.HasCorrelationID != 0:
		v.data = p.CorrelationID
	case s.part == partMessageID && p.Present&amqp.HasMessageID != 0:
		v.data = p.MessageID
	case s.part == partTimestamp && p.Present&amqp.HasTimestamp != 0:
		v.number = p.Timestamp
	}
	return xxhash.Sum64(v.data) ^ mix(v.number)
}

func (h *consistentHash[D]) bind(at *position, key string, _ amqp.Table, name string, destination D) error {
	weight, err := parseWeight(key)
	if err != nil {
		return err
	}
	h.candidates.add(newCandidate(name, weight, destination), at)
	return nil
}

func (h *consistentHash[D]) unbind(at *position, _ string, _ D) { h.candidates.remove(at) }

func parseWeight(key string) (uint64, error) {
	const cure = "on an x-consistent-hash exchange it is the destination's weight, such as '1'"
	weight, err := strconv.ParseInt(key, 10, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, amqp.Errorf(amqp.PreconditionFailed,
			"The binding key must be an integer: %s; %s", erlangBinary(key), cure)
	case weight < 1:
		return 0, amqp.Errorf(amqp.PreconditionFailed,
			"The binding key must be greater than 0, not %s; %s", key, cure)
	case err != nil:
		return 0, amqp.Errorf(amqp.PreconditionFailed,
			"The binding key must be at most %d, not %s; %s", int64(math.MaxInt64), key, cure)
	}
	return uint64(weight), nil
}

func (h *consistentHash[D]) match(m *Message, out []D) []D {
	return appendWinner(out, h.candidates, h.source.hash(m))
}

func (h *consistentHash[D]) keysDecide() bool { return h.source.part == partRoutingKey }
