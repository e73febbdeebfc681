package backend

import (
	"cmp"
	"encoding/binary"
	"math"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	defaultKeyHeader = "x-deduplication-header"
	// defaultKeyTime is for an exchange or a stream, which no message ever leaves by an acknowledgement.
	defaultKeyTime = 5 * time.Minute
)

// KeyRule says by what a queue or an exchange deduplicates. It never changes.
type KeyRule struct {
	header string
	// whileQueued has a key known as long as its message is in the queue. Otherwise size and ttl give a window.
	whileQueued bool
	size        int64
	ttl         int64 // milliseconds, or record.Never
}

// NewKeyRule returns the rule that the settings give. A size of 0 leaves the number of keys open.
func NewKeyRule(spec Spec, set setting.InForce, size int64) *KeyRule {
	header, _ := set[setting.DeduplicationHeader].Value.(string)
	rule := &KeyRule{
		header: cmp.Or(header, defaultKeyHeader),
		size:   cmp.Or(size, math.MaxInt64),
		ttl:    set[setting.CacheTTL].Limit(),
	}
	if size > 0 || rule.ttl != record.Never {
		return rule
	}
	if spec.IsStream() || spec.Delays {
		rule.ttl = defaultKeyTime.Milliseconds()
	} else {
		rule.whileQueued = true
	}
	return rule
}

// WhileQueued reports whether a key is known as long as its message is in the queue. The rule may be nil.
func (r *KeyRule) WhileQueued() bool { return r != nil && r.whileQueued }

func (r *KeyRule) isWindow() bool { return r != nil && !r.whileQueued }

// Key returns a message's key in its stored form, or nil. Texts are equal
// whatever their field type, and integers whatever their width.
func (r *KeyRule) Key(headers amqp.RawTable) []byte {
	value, _ := headers.Get(r.header)
	if value.Tag == 0 || value.Tag == 'V' {
		return nil
	}
	if text, ok := message.Text(value); ok {
		return dedup.Key('S', text)
	}
	if n, ok := value.Integer(); ok {
		return dedup.Key('l', binary.BigEndian.AppendUint64(nil, uint64(n)))
	}
	return dedup.Key(value.Tag, value.Data)
}

// TTL returns for how many milliseconds a window keeps a message's key.
func (r *KeyRule) TTL(headers amqp.RawTable) int64 {
	value, _ := headers.Get("x-cache-ttl")
	if ttl, ok := value.Integer(); ok && ttl > 0 {
		return ttl
	}
	return r.ttl
}
