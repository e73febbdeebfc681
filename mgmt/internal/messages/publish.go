package messages

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/vhost"
)

// maxPropertiesJSON is the largest that a frame can be.
const maxPropertiesJSON = 1 << 20

// Publication is the body of a request to publish.
type Publication struct {
	RoutingKey *string       `json:"routing_key"`
	Properties propertyTable `json:"properties"`
	Payload    *string       `json:"payload"`
	Encoding   string        `json:"payload_encoding"`
}

// propertyTable is measured before it is decoded, which can take 90 times its size.
type propertyTable tablejson.Table

// UnmarshalJSON implements json.Unmarshaler.
func (t *propertyTable) UnmarshalJSON(text []byte) error {
	if len(text) > maxPropertiesJSON {
		return fmt.Errorf("the properties are over the limit of %d bytes", maxPropertiesJSON)
	}
	return (*tablejson.Table)(t).UnmarshalJSON(text)
}

// IsComplete reports whether p has the fields that Publish needs.
func (p Publication) IsComplete() bool {
	return p.RoutingKey != nil && p.Payload != nil && p.Encoding != ""
}

// Publish returns when a confirm would be sent: once the message is synced, if it is to last.
func (c Client) Publish(exchange string, p Publication) (routed bool, err error) {
	content := record.Content{Exchange: []byte(exchange), RoutingKey: []byte(*p.RoutingKey)}
	if content.Body, err = p.body(c.Server.Limits.MessageSize); err != nil {
		return false, err
	}
	if err := c.setProperties(&content, amqp.Table(p.Properties)); err != nil {
		return false, err
	}
	if len(content.Body) > amqp091.MaxInlineBody {
		var blob *persist.BlobWriter
		content.Blob, blob = c.Server.Store.NewBlob(uint64(len(content.Body)))
		defer c.Server.Store.Unpin(content.Blob)
		blob.Add(content.Body)
		content.Body = nil
	}
	return c.deliver([]vhost.Publish{{Content: content}})
}

func (p Publication) body(limit uint64) (body []byte, err error) {
	switch p.Encoding {
	case "string":
		body = []byte(*p.Payload)
	case "base64":
		if body, err = base64.StdEncoding.DecodeString(strings.TrimSpace(*p.Payload)); err != nil {
			return nil, fmt.Errorf("the payload is not base64: %w", err)
		}
	default:
		return nil, fmt.Errorf("payload_encoding must be string or base64, not %.40q", p.Encoding)
	}
	if uint64(len(body)) > limit {
		return nil, fmt.Errorf("message size %d is larger than configured max size %d", len(body), limit)
	}
	return body, nil
}

func (c Client) setProperties(content *record.Content, table amqp.Table) error {
	p, err := amqp.PropertiesFromTable(table)
	if err != nil {
		return err
	}
	content.Properties = p.Append(nil)
	if err := parseProperties(&c.Server.Limits, &p, content.Properties); err != nil {
		return err
	}
	if p.Present&amqp.HasUserID != 0 && string(p.UserID) != c.Actor.Name() && !c.Impersonates {
		return fmt.Errorf("user_id property set to '%s' but authenticated user was '%s'", p.UserID, c.Actor.Name())
	}
	if string(p.ReplyTo) == vhost.ReplyQueue {
		return errors.New("fast reply consumer does not exist: a direct reply needs an AMQP channel")
	}
	return message.Make(content, message.Published(&p, content.BodySize()))
}

func parseProperties(limits *amqp091.Limits, p *amqp.Properties, raw []byte) error {
	// A consumer must be able to receive them, and they cannot span frames.
	if len(raw)+message.HeaderFrameOverhead > int(limits.FrameMax) {
		return fmt.Errorf("the properties take %d bytes, which a frame of %d cannot hold", len(raw), limits.FrameMax)
	}
	return limits.Nesting.ParseProperties(p, raw)
}

var overHTTP = senders.Sender{Kind: senders.HTTP}

// receipt implements vhost.Receipt.
type receipt struct {
	sync.WaitGroup
	refused atomic.Bool
}

func (r *receipt) Refuse([]int) { r.refused.Store(true) }
func (r *receipt) Hold()        { r.Add(1) }
func (r *receipt) Release()     { r.Done() }

func (c Client) deliver(one []vhost.Publish) (routed bool, err error) {
	batch := vhost.Batch{From: &overHTTP}
	if _, err := batch.Add(c.VHost, c.Actor, one); err != nil {
		return false, err
	}
	if c.VHost.Tracing() {
		c.VHost.TracePublish(c.origin(), &one[0])
	}
	var synced receipt
	out := batch.Deliver(&synced)
	synced.Wait()
	for _, relief := range out.Congested {
		<-relief
	}
	counts := stats.Counts{stats.Publish: 1, stats.PublishConfirming: 1, stats.Confirm: 1, stats.Routed: int64(one[0].Targets)}
	if routed = one[0].Targets > len(out.Missed); !routed {
		counts[stats.ReturnUnroutable] = 1
	}
	if c.count(counts); synced.refused.Load() {
		return false, errors.New("a queue refused the message, as it is at its length limit or out of the cluster's reach")
	}
	return routed, nil
}
