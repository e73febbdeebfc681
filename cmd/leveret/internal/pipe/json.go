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
	"unicode/utf8"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/amqp/tablejson"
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

// encode leaves out what is empty or 0.
func (p *properties) encode() []byte {
	encoded := amqp.Properties{
		ContentType: []byte(p.ContentType), ContentEncoding: []byte(p.ContentEncoding), Headers: amqp.Table(p.Headers).Append(nil),
		DeliveryMode: p.DeliveryMode, Priority: p.Priority, CorrelationID: []byte(p.CorrelationID), ReplyTo: []byte(p.ReplyTo),
		Expiration: []byte(p.Expiration), MessageID: []byte(p.MessageID), Timestamp: uint64(p.Timestamp),
		Type: []byte(p.Type), UserID: []byte(p.UserID), AppID: []byte(p.AppID),
	}
	for _, property := range []struct {
		flag  amqp.PropertyFlags
		given bool
	}{
		{amqp.HasContentType, p.ContentType != ""}, {amqp.HasContentEncoding, p.ContentEncoding != ""}, {amqp.HasHeaders, len(p.Headers) > 0},
		{amqp.HasDeliveryMode, p.DeliveryMode != 0}, {amqp.HasPriority, p.Priority != 0}, {amqp.HasCorrelationID, p.CorrelationID != ""},
		{amqp.HasReplyTo, p.ReplyTo != ""}, {amqp.HasExpiration, p.Expiration != ""}, {amqp.HasMessageID, p.MessageID != ""},
		{amqp.HasTimestamp, p.Timestamp != 0}, {amqp.HasType, p.Type != ""}, {amqp.HasUserID, p.UserID != ""}, {amqp.HasAppID, p.AppID != ""},
	} {
		if property.given {
			encoded.Present |= property.flag
		}
	}
	return encoded.Append(nil)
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

func parseLine(text []byte) (m message, err error) {
	var l incoming
	if !utf8.Valid(text) {
		return m, errors.New("it is not UTF-8")
	}
	err = decodeStrictly(text, &l)
	switch {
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
	m = message{exchange: l.Exchange, key: l.RoutingKey, properties: p, body: []byte(*l.Payload)}
	switch l.Encoding {
	case "", "string":
	case "base64":
		m.body, err = base64.StdEncoding.DecodeString(*l.Payload)
		if err != nil {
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

func lineOf(d *client.Event) line {
	var p amqp.Properties
	_ = p.Parse(d.Properties)                // a broker delivers none that are malformed
	headers, _ := amqp.ParseTable(p.Headers) // and Parse has checked these
	l := line{Exchange: d.Exchange, RoutingKey: d.RoutingKey, Redelivered: d.Redelivered, Encoding: "string", Payload: new(string(d.Body)), Properties: properties{
		ContentType: string(p.ContentType), ContentEncoding: string(p.ContentEncoding), Headers: tablejson.Table(tableOf(headers)), DeliveryMode: p.DeliveryMode,
		Priority: p.Priority, CorrelationID: string(p.CorrelationID), ReplyTo: string(p.ReplyTo), Expiration: string(p.Expiration), MessageID: string(p.MessageID),
		Timestamp: int64(p.Timestamp), Type: string(p.Type), UserID: string(p.UserID), AppID: string(p.AppID),
	}}
	if !utf8.Valid(d.Body) {
		l.Encoding = "base64"
		*l.Payload = base64.StdEncoding.EncodeToString(d.Body)
	}
	return l
}

// tableOf has plain numbers in place of decimals and timestamps.
func tableOf(from amqp.Table) (table amqp.Table) {
	for _, f := range from {
		table = append(table, amqp.Field{Name: f.Name, Value: valueOf(f.Value)})
	}
	return table
}

func valueOf(value any) any {
	switch v := value.(type) {
	case amqp.Table:
		return tableOf(v)
	case []any:
		array := make([]any, len(v))
		for i := range v {
			array[i] = valueOf(v[i])
		}
		return array
	case amqp.Decimal:
		return float64(int32(v.Value)) / math.Pow10(int(v.Scale))
	case amqp.Timestamp:
		return int64(v)
	}
	return value
}
