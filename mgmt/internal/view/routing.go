package view

import (
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strings"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/vhost"
)

// Exchange is an exchange and the name of its vhost.
type Exchange struct {
	VHost string
	vhost.ExchangeInfo
}

// Exchange describes an exchange.
func (v *View) Exchange(x Exchange) Object {
	o := Object{
		"name", x.Name, "vhost", x.VHost, "type", x.Type, "durable", x.Durable, "auto_delete", x.AutoDelete, "internal", x.Internal,
		"arguments", tablejson.Plain(x.Arguments), "message_stats", read(x.Meter).add(nil, exchangeTraffic, v.messageRates),
	}
	if x.Policy != nil {
		o = append(o, "policy", x.Policy.Name)
	}
	if host := v.topology.VHost(x.VHost); host != nil {
		if count, delays := host.Waiting(x.Name); delays {
			o = append(o, "messages_delayed", count)
		}
		if q := host.Delayed(x.Name); q != nil {
			o = append(o, "messages_left", exits(q))
		}
		if counts := deduplication(host.Deduplication(x.Name)); counts != (absent{}) {
			o = append(o, "deduplication", counts)
		}
	}
	return o
}

// Binding is a binding and the name of its vhost.
type Binding struct {
	VHost string
	*vhost.Binding
}

// Place orders bindings by their ends and then by their keys.
func (b Binding) Place() (group, name string) {
	if b.Source == "" { // there is one for each queue
		return b.VHost, b.Destination
	}
	return b.VHost + "\x00" + b.Source, b.Destination + "\x00" + b.Key + "\x00" + argumentsHash(*b.Binding)
}

// Describe describes the binding.
func (b Binding) Describe() Object {
	kind := "queue"
	if b.ToExchange {
		kind = "exchange"
	}
	return Object{
		"source", b.Source, "vhost", b.VHost, "destination", b.Destination, "destination_type", kind, "routing_key", b.Key,
		"arguments", tablejson.Plain(b.Arguments), "properties_key", PropertiesKey(*b.Binding),
	}
}

// PropertiesKey tells apart the bindings between two ends: the escaped routing
// key and, if there are arguments, a tilde and their hash.
func PropertiesKey(b vhost.Binding) string {
	key := strings.ReplaceAll(url.QueryEscape(b.Key), "~", "%7E")
	if key != "" && len(b.Arguments) == 0 {
		return key
	}
	return key + "~" + argumentsHash(b)
}

// HasPropertiesKey accepts any way of escaping the routing key.
func HasPropertiesKey(b vhost.Binding, propertiesKey string) bool {
	escaped, hash, _ := strings.Cut(propertiesKey, "~")
	key, err := url.QueryUnescape(escaped)
	return err == nil && key == b.Key && hash == argumentsHash(b)
}

// argumentsHash must never change, as Terraform stores it.
func argumentsHash(b vhost.Binding) string {
	if len(b.Arguments) == 0 {
		return ""
	}
	sum := sha256.Sum256(b.Arguments.Sorted().Append(nil))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}
