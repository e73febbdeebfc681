package browse

import (
	"bufio"
	"encoding/base64"
	"io"
	"unicode/utf8"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

var states = []string{"ready", "unacknowledged", "delayed", "dead", "due", "parked"}

func stateOf(s *queue.Browsed) string {
	switch {
	case s.Parked():
		return "parked"
	case s.Due != 0 || s.State == record.Retrying:
		return "delayed"
	case s.State == record.Held:
		return "unacknowledged"
	case s.State == record.Released:
		return "due"
	case s.State.Dead():
		return "dead"
	}
	return "ready"
}

// Look says how a payload is shown.
type Look struct {
	truncate       int
	base64, unpack bool
}

// envelope is all of a message but its payload.
func (r *Reader) envelope(s *queue.Browsed, c *record.Content) object.Object {
	o := object.Object{"id", IDOf(s).String(), "state", stateOf(s), "arrived_at", s.Arrived}
	if s.Due != 0 && !s.Parked() {
		o = append(o, "due_at", s.Due)
	} else if reason := queue.DeathName(s.State); reason != "" {
		o = append(o, "reason", reason)
	} else if r.Stream {
		o = append(o, "stream_offset", int64(s.Seq-1))
	}
	var origin any
	if s.Parked() {
		origin = r.Queue
	} else if name, dead := message.DiedIn(c); dead {
		origin = name
	}
	p := message.Properties(c)
	return append(o, "redelivered", s.Returns > 0, "delivery_count", int64(s.Returns), "replay_to", origin,
		"exchange", string(c.Exchange), "routing_key", string(c.RoutingKey), "properties", tablejson.Plain(p.Table()),
		"payload_bytes", int64(c.BodySize()))
}

// Show describes a message, and returns how many bytes that holds. It fails only with ErrGone.
func (r *Reader) Show(s *queue.Browsed, look Look) (_ object.Object, size int, err error) {
	var c record.Content
	s.Message.Open(&c)
	var payload []byte
	var more, unpacked bool
	if look.unpack {
		payload, more, unpacked = r.unpack(&c, look.truncate)
	}
	if !unpacked {
		payload, more, err = r.start(r.Body(&c), look.truncate)
		if err != nil {
			return nil, 0, err
		}
	}
	encoding := "string"
	text := payload
	if more {
		text = withoutCutCharacter(text)
	}
	if look.base64 || !utf8.Valid(text) {
		encoding = "base64"
		text = base64.StdEncoding.AppendEncode(nil, payload)
	}
	shown := append(r.envelope(s, &c), "payload_truncated", more, "payload_unpacked", unpacked, "payload_encoding", encoding, "payload", string(text))
	return shown, len(text) + len(c.Properties), nil
}

func withoutCutCharacter(text []byte) []byte {
	for at := len(text) - 1; at >= 0 && len(text)-at < utf8.UTFMax; at-- {
		if utf8.RuneStart(text[at]) && !utf8.FullRune(text[at:]) {
			return text[:at]
		}
	}
	return text
}

// WriteLine writes a message with its whole body. It reports false, having
// written nothing, if the body is gone. After an error the line is cut short.
func (r *Reader) WriteLine(out *bufio.Writer, s *queue.Browsed) (written bool, err error) {
	var c record.Content
	s.Message.Open(&c)
	encoding := "string"
	if c.Blob.ID != 0 {
		if _, _, err := r.start(r.Body(&c), 0); err != nil {
			return false, nil
		}
	}
	if c.Blob.ID != 0 || !utf8.Valid(c.Body) {
		encoding = "base64"
	}
	head := object.Append(out.AvailableBuffer(), append(r.envelope(s, &c), "payload_encoding", encoding), nil)
	// The payload takes the place of the closing brace.
	_, _ = out.Write(append(head[:len(head)-1], `,"payload":"`...)) // out keeps its first error
	if encoding == "string" {
		_, _ = out.Write(object.AppendEscaped(out.AvailableBuffer(), c.Body))
	} else {
		encoder := base64.NewEncoder(base64.StdEncoding, out)
		if _, err := io.Copy(encoder, r.Body(&c)); err != nil {
			return false, err
		}
		_ = encoder.Close()
	}
	_, err = out.WriteString("\"}\n")
	return err == nil, err
}
