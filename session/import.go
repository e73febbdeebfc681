package session

import (
	"bufio"
	"errors"
	"io"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/message/verbatim"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/setting"
)

// importer holds about backend.ForwardBytes of a request, however long that is.
type importer struct {
	verbatim.Receipt
	hub     *Hub
	queue   *vhost.Queue
	from    *bufio.Reader
	pending []record.Message
	bytes   int
	body    []byte
	// queueTTL is record.Never if there is none.
	queueTTL int64
}

// Import appends verbatim messages to a queue, in their order, up to the first
// that it cannot take. It checks no rights: it is for administrators. An error is the queue's, and leaves unknown how many it has.
func (h *Hub) Import(q *vhost.Queue, from io.Reader) (verbatim.Receipt, error) {
	im := importer{hub: h, queue: q, from: bufio.NewReaderSize(from, 64<<10)}
	im.queueTTL = q.Settings()[setting.MessageTTL].Limit()
	for !im.Full {
		stop := im.readSome()
		if err := im.flush(); err != nil {
			return im.Receipt, err
		}
		if stop == nil {
			continue
		}
		if !im.Full && !errors.Is(stop, io.EOF) {
			im.Refusal = amqp.Reason(stop)
		}
		break
	}
	im.describeQueue()
	return im.Receipt, nil
}

// readSome fills pending. It returns io.EOF at the end, or why the next message cannot be taken.
func (im *importer) readSome() error {
	for im.bytes < backend.ForwardBytes/2 {
		if err := im.read(); err != nil {
			return err
		}
	}
	return nil
}

func (im *importer) read() error {
	head, err := verbatim.ReadHead(im.from)
	if err != nil {
		return err
	}
	limits := &im.hub.Limits
	if err := limits.checkBodySize(head.BodySize); err != nil {
		return err
	}
	if err := limits.checkPropertiesSize(head.Properties); err != nil {
		return err
	}
	c := record.Content{Exchange: head.Exchange, RoutingKey: head.RoutingKey, Properties: head.Properties}
	var p amqp.Properties
	if err := limits.Nesting.ParseProperties(&p, c.Properties); err != nil {
		return err
	}
	if err := message.Make(&c, message.Imported(&p, head.BodySize)); err != nil {
		return err
	}
	c.TTL = im.ttlLeft(c.TTL, head.Arrived)
	if head.BodySize > maxInlineBody {
		c.Blob, err = im.readBlob(head.BodySize)
	} else {
		c.Body, err = im.readPiece(int(head.BodySize))
	}
	if err == nil {
		im.pending = append(im.pending, c.Append(make([]byte, 0, c.Size())))
		im.bytes += c.Size() + backend.ForwardOverhead + int(min(c.Blob.Size, backend.ForwardBytes))
	}
	return err
}

// ttlLeft returns the lifetime that ends when the message's or the queue's would have, had it arrived here.
func (im *importer) ttlLeft(own, arrived int64) int64 {
	ttl := min(own, im.queueTTL)
	if arrived == 0 || ttl == record.Never {
		return own
	}
	age := max(time.Now().UnixMilli()-arrived, 0)
	return max(ttl-age, 0)
}

// readPiece returns bytes that the next call overwrites.
func (im *importer) readPiece(size int) ([]byte, error) {
	if size > len(im.body) {
		im.body = make([]byte, size)
	}
	return im.body[:size], verbatim.ReadFull(im.from, im.body[:size])
}

func (im *importer) readBlob(size uint64) (record.Blob, error) {
	blob, writer := im.hub.Store.NewBlob(size)
	for size > 0 {
		piece, err := im.readPiece(int(min(size, persist.PieceSize)))
		if err != nil {
			im.hub.Store.Unpin(blob)
			return record.Blob{}, err
		}
		writer.Add(piece)
		size -= uint64(len(piece))
	}
	return blob, nil
}

func (im *importer) flush() error {
	taken, err := publish.Import(im.queue, im.pending)
	im.Taken += taken
	if taken < len(im.pending) {
		im.Full = true
		im.Refusal = "the queue is at its length limit"
	}
	for _, m := range im.pending {
		if blob := m.Blob(); blob.ID != 0 {
			im.hub.Store.Unpin(blob)
		}
	}
	im.pending = nil
	im.bytes = 0
	return err
}

func (im *importer) describeQueue() {
	status := im.queue.Declared()
	settings := im.queue.Settings()
	left := func(key string, used int64) int64 {
		if limit, set := amqp.Integer(settings[key].Value); set && im.queue.Messages().LimitsImports() {
			return max(limit-used, 0)
		}
		return -1
	}
	im.QueueID = im.queue.ID()
	im.Consumers = status.Consumers
	im.MaxMessageSize = im.hub.Limits.MessageSize
	im.Messages = status.Ready + status.Unacked + status.Delayed
	im.RoomMessages = left(setting.MaxLength, status.Ready+status.Delayed+status.Parked)
	im.RoomBytes = left(setting.MaxLengthBytes, status.ReadyBytes+status.DelayedBytes)
	im.MessageTTL = left(setting.MessageTTL, 0)
	im.TakesArrival = true
}
