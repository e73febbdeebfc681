package pipe

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/link/dial"
	"github.com/leveret/leveret/internal/link/pump"
	"github.com/leveret/leveret/internal/tablejson"
)

// line is a message in the shape that the HTTP API and its downloads give it.
type line struct {
	Exchange    string     `json:"exchange"`
	RoutingKey  string     `json:"routing_key"`
	Redelivered bool       `json:"redelivered"`
	Properties  properties `json:"properties"`
	Encoding    string     `json:"payload_encoding"`
	Payload     *string    `json:"payload"`
	Truncated   bool       `json:"payload_truncated,omitempty"`
}

// incoming also has the fields that only describe a message in the API's answers.
type incoming struct {
	line
	Unpacked      bool `json:"payload_unpacked"`
	ID            any  `json:"id"`
	State         any  `json:"state"`
	Reason        any  `json:"reason"`
	ArrivedAt     any  `json:"arrived_at"`
	DueAt         any  `json:"due_at"`
	StreamOffset  any  `json:"stream_offset"`
	DeliveryCount any  `json:"delivery_count"`
	ReplayTo      any  `json:"replay_to"`
	PayloadBytes  any  `json:"payload_bytes"`
	MessageCount  any  `json:"message_count"`
}

type properties struct {
	ContentType     string          `json:"content_type,omitempty"`
	ContentEncoding string          `json:"content_encoding,omitempty"`
	Headers         tablejson.Table `json:"headers,omitempty"`
	DeliveryMode    uint8           `json:"delivery_mode,omitempty"`
	Priority        uint8           `json:"priority,omitempty"`
	CorrelationID   string          `json:"correlation_id,omitempty"`
	ReplyTo         string          `json:"reply_to,omitempty"`
	Expiration      string          `json:"expiration,omitempty"`
	MessageID       string          `json:"message_id,omitempty"`
	Timestamp       int64           `json:"timestamp,omitempty"`
	Type            string          `json:"type,omitempty"`
	UserID          string          `json:"user_id,omitempty"`
	AppID           string          `json:"app_id,omitempty"`
}

// UnmarshalJSON refuses a name that would be dropped, and takes the API's [] for none.
func (p *properties) UnmarshalJSON(text []byte) error {
	if string(text) == "[]" {
		return nil
	}
	type plain properties
	return decodeStrictly(text, (*plain)(p))
}

func decodeStrictly(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil && len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return errors.New("more follows on the same line")
	}
	return err
}

// inJSONTerms keeps Go's types out of an error.
func inJSONTerms(err error) error {
	wrong, isType := errors.AsType[*json.UnmarshalTypeError](err)
	if !isType {
		return err
	}
	name, needed := "the line", "an object"
	if wrong.Field != "" {
		name = strconv.Quote(wrong.Field[strings.LastIndex(wrong.Field, ".")+1:])
	}
	switch wrong.Type.Kind() {
	case reflect.String:
		needed = "a string"
	case reflect.Bool:
		needed = "true or false"
	case reflect.Uint8:
		needed = "an integer from 0 to 255"
	case reflect.Int64:
		needed = "an integer"
	default:
	}
	return fmt.Errorf("%s must be %s (found: %.40s)", name, needed, wrong.Value)
}

func parseLine(text []byte) (m pump.Message, err error) {
	var l incoming
	if !utf8.Valid(text) {
		return m, errors.New("it is not UTF-8")
	}
	switch err := decodeStrictly(text, &l); {
	case l.Payload == nil && (err == nil || lacksPayload(text)):
		return m, errors.New(`it has no "payload"; to publish JSON as the body, leave out --json`)
	case err != nil:
		return m, fmt.Errorf("it is not a message in JSON: %w", inJSONTerms(err))
	case l.Unpacked:
		return m, errors.New("its payload was unpacked, and is not the body")
	case l.Truncated:
		return m, errors.New("its payload is truncated")
	}
	p := l.Properties
	for _, s := range []string{l.Exchange, l.RoutingKey, p.ContentType, p.ContentEncoding, p.CorrelationID, p.ReplyTo, p.Expiration, p.MessageID, p.Type, p.UserID, p.AppID} {
		if len(s) > amqp.MaxShortString {
			return m, fmt.Errorf("%.20q… is longer than %d bytes", s, amqp.MaxShortString)
		}
	}
	m = pump.Message{Exchange: l.Exchange, Key: l.RoutingKey, Publishing: amqp091.Publishing{
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Headers: dial.Table(amqp.Table(p.Headers)), DeliveryMode: p.DeliveryMode,
		Priority: p.Priority, CorrelationId: p.CorrelationID, ReplyTo: p.ReplyTo, Expiration: p.Expiration, MessageId: p.MessageID,
		Type: p.Type, UserId: p.UserID, AppId: p.AppID, Body: []byte(*l.Payload),
	}}
	if p.Timestamp != 0 {
		m.Timestamp = time.Unix(p.Timestamp, 0)
	}
	switch l.Encoding {
	case "", "string":
	case "base64":
		if m.Body, err = base64.StdEncoding.DecodeString(*l.Payload); err != nil {
			return m, fmt.Errorf("its payload is not base64: %w", err)
		}
	default:
		return m, fmt.Errorf("its payload_encoding must be string or base64, not %.40q", l.Encoding)
	}
	return m, nil
}

func lacksPayload(text []byte) bool {
	var object struct{ Payload any }
	return json.Unmarshal(text, &object) == nil && object.Payload == nil
}

func lineOf(d *amqp091.Delivery) line {
	l := line{Exchange: d.Exchange, RoutingKey: d.RoutingKey, Redelivered: d.Redelivered, Encoding: "string", Payload: new(string(d.Body)), Properties: properties{
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Headers: tablejson.Table(tableOf(d.Headers)), DeliveryMode: d.DeliveryMode,
		Priority: d.Priority, CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageID: d.MessageId,
		Type: d.Type, UserID: d.UserId, AppID: d.AppId,
	}}
	if !d.Timestamp.IsZero() {
		l.Properties.Timestamp = d.Timestamp.Unix()
	}
	if !utf8.Valid(d.Body) {
		l.Encoding, *l.Payload = "base64", base64.StdEncoding.EncodeToString(d.Body)
	}
	return l
}

func tableOf(from amqp091.Table) (table amqp.Table) {
	for name, value := range from {
		table = append(table, amqp.Field{Name: name, Value: valueOf(value)})
	}
	return table
}

func valueOf(value any) any {
	switch v := value.(type) {
	case amqp091.Table:
		return tableOf(v)
	case []any:
		array := make([]any, len(v))
		for i := range v {
			array[i] = valueOf(v[i])
		}
		return array
	case amqp091.Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	case time.Time:
		return v.Unix()
	}
	return value
}
