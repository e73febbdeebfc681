// Package messages has the JSON of publishing and getting over HTTP. The rules are package session's.
package messages

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/session"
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

// Publish is session.Visit.Publish.
func (p Publication) Publish(visit *session.Visit, exchange string) (routed bool, err error) {
	properties, err := amqp.PropertiesFromTable(amqp.Table(p.Properties))
	if err != nil {
		return false, err
	}
	body, err := p.body()
	if err != nil {
		return false, err
	}
	return visit.Publish(exchange, *p.RoutingKey, properties.Append(nil), body)
}

func (p Publication) body() ([]byte, error) {
	switch p.Encoding {
	case "string":
		return []byte(*p.Payload), nil
	case "base64":
		body, err := base64.StdEncoding.DecodeString(strings.TrimSpace(*p.Payload))
		if err != nil {
			return nil, fmt.Errorf("the payload is not base64: %w", err)
		}
		return body, nil
	}
	return nil, fmt.Errorf("payload_encoding must be string or base64, not %.40q", p.Encoding)
}
