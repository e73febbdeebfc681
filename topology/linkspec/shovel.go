package linkspec

import (
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/leveret/leveret/amqp"
)

// ErrAMQP10 is in the error for a shovel that RabbitMQ could run, and Leveret cannot.
var ErrAMQP10 = errors.New("links speak AMQP 0-9-1 only")

// The values of DeleteAfter that are no count.
const (
	Never       = -1
	QueueLength = -2
)

// ShovelSettings is a shovel's definition.
type ShovelSettings struct {
	Source, Target End
	AckMode        AckMode
	ReconnectDelay time.Duration
	Prefetch       int
	// DeleteAfter is the number of messages after which the shovel deletes itself.
	DeleteAfter                     int64
	ConsumerName                    string
	ConsumerArguments               amqp.Table
	AddForwardHeaders, AddTimestamp bool
	// Properties replace a message's own. They are strings and int64s, under RabbitMQ's names.
	Properties map[string]any
}

// End is a shovel's source or target. The empty exchange and key are values like any other.
type End struct {
	URIs                 []URI
	Protocol             string
	Queue, Exchange, Key string
	HasExchange, HasKey  bool
	QueueArguments       amqp.Table
	Predeclared          bool
}

// ParseShovel reads the value of a shovel parameter.
func ParseShovel(value string) (ShovelSettings, error) {
	f := readFields(value)
	for _, key := range []string{"src-protocol", "dest-protocol"} {
		if protocol, _ := f.text(key); protocol == "amqp10" {
			f.fail(key, "cannot be amqp10: %w", ErrAMQP10)
		}
	}
	s := ShovelSettings{
		Source:            f.end("src"),
		Target:            f.end("dest"),
		AckMode:           f.ackMode(),
		ReconnectDelay:    f.seconds(DefaultReconnectDelay, "reconnect-delay"),
		Prefetch:          int(f.integer(0, math.MaxUint16, DefaultPrefetch, "src-prefetch-count", "prefetch-count")),
		DeleteAfter:       f.deleteAfter(),
		ConsumerArguments: f.table("src-consumer-args"),
		Properties:        f.properties(),
		AddForwardHeaders: f.flag("dest-add-forward-headers", "add-forward-headers"),
		AddTimestamp:      f.flag("dest-add-timestamp-header", "add-timestamp-header"),
	}
	s.ConsumerName, _ = f.text("src-consumer-name")
	f.raw("internal", "internal_owner") // RabbitMQ's marks on the shovels that it makes for itself
	if err := f.done(); err != nil {
		return s, err
	}
	for i := range s.Target.URIs {
		s.Target.URIs[i].IgnoreCC = s.Target.Queue != ""
	}
	if s.Source.Queue == "" && !s.Source.HasExchange {
		f.fail("src-queue", "or src-exchange must be given")
	}
	if s.AckMode == NoAck && s.DeleteAfter >= 0 {
		key, _ := f.raw(deleteAfterKeys...)
		f.fail(key, "cannot be a number with the ack-mode no-ack")
	}
	return s, f.err
}

// ErrFeedsItself is the error for a shovel from a queue to that queue.
var ErrFeedsItself = errors.New("the shovel's source and target are the same queue")

// NamesItsSource reports whether the target is the source queue, should the two be in one vhost.
func (s ShovelSettings) NamesItsSource() bool {
	queue := s.Target.Queue
	if s.Target.HasExchange && s.Target.Exchange == "" {
		queue = s.Target.Key
	}
	return queue != "" && queue == s.Source.Queue
}

// end reads the keys that start with side, which is src or dest.
func (f *fields) end(side string) (e End) {
	e.Protocol = f.oneOf(side+"-protocol", "amqp091", "local")
	e.URIs = f.uris(side + "-uri")
	for i, u := range e.URIs {
		if e.Protocol == "local" && !u.InProcess() {
			e.URIs[i] = Local(u.VHost)
			e.URIs[i].Key = u.Key
		}
	}
	var hasQueue bool
	e.Queue, hasQueue = f.text(side + "-queue")
	e.Exchange, e.HasExchange = f.text(side + "-exchange")
	e.Key, e.HasKey = f.text(side + "-exchange-key")
	e.QueueArguments = f.table(side + "-queue-args")
	e.Predeclared = f.flag(side + "-predeclared")
	if hasQueue && e.HasExchange {
		f.fail(side+"-queue", "and %s-exchange cannot both be given", side)
	} else if hasQueue && e.Queue == "" {
		f.fail(side+"-queue", "cannot be empty")
	}
	return e
}

var deleteAfterKeys = []string{"src-delete-after", "delete-after"}

func (f *fields) deleteAfter() (count int64) {
	key, value := f.raw(deleteAfterKeys...)
	var word string
	decodes(value, &word) // a number leaves it empty
	switch {
	case value == nil || word == "never":
		return Never
	case word == "queue-length":
		return QueueLength
	}
	isNumber := decodes(value, &count)
	if !isNumber || count < 0 {
		f.fail(key, "must be never, queue-length or a number of messages")
	}
	return count
}

// These are the properties that a shovel can set.
var (
	textProperties = []string{
		"content_type", "content_encoding", "correlation_id", "reply_to", "expiration", "message_id", "type", "user_id", "app_id", "cluster_id",
	}
	numberProperties = []struct {
		name string
		most int64
	}{{"delivery_mode", 2}, {"priority", math.MaxUint8}, {"timestamp", 1 << 53}}
)

func (f *fields) properties() map[string]any {
	key, value := f.raw("dest-publish-properties", "publish-properties")
	if value == nil {
		return nil
	}
	inner := readFields(string(value))
	all := map[string]any{}
	for _, name := range textProperties {
		if text, given := inner.text(name); given {
			all[name] = text
		}
	}
	for _, p := range numberProperties {
		if n := inner.integer(0, p.most, -1, p.name); n >= 0 {
			all[p.name] = n
		}
	}
	if text, _ := all["expiration"].(string); text != "" {
		if _, err := strconv.ParseUint(text, 10, 63); err != nil {
			inner.fail("expiration", "must be a string of milliseconds")
		}
	}
	if err := inner.done(); err != nil {
		f.fail(key, "is not valid: %w", err)
	}
	return all
}
