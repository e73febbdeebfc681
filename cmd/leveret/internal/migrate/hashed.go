package migrate

import (
	"fmt"
	"slices"
)

// Leveret's hash exchanges give a key another queue than RabbitMQ's do. A
// backlog that moved would lie in one queue while its key's next messages went
// to another, so it is left to the consumers at the source.

const rehashAdvice = "switch the publishers first, and the consumers once they have emptied it at the source; " +
	"or --allow-rehash moves it, and gives up each key's order"

func errHashed(exchange string) error {
	return fmt.Errorf("exchange %q will send its keys to other queues at the target: %s", exchange, rehashAdvice)
}

// hashedQueues returns the queues that a hash exchange chooses among, directly
// or through other exchanges, each with that exchange's name.
func (d definitions) hashedQueues() map[place]string {
	bindings := d.bindingsByExchange()
	hashed := map[place]string{}
	for _, x := range d.sections["exchanges"] {
		if !hashes(x) || !haveSeveralDestinations(bindings[x.place()]) {
			continue
		}
		for _, q := range queuesBehind(x.place(), bindings) {
			hashed[q] = x.text("name")
		}
	}
	return hashed
}

func hashes(exchange *entry) bool {
	kind := exchange.text("type")
	if kind == "x-delayed-message" {
		arguments, _ := exchange.fields["arguments"].(map[string]any)
		kind, _ = arguments["x-delayed-type"].(string)
	}
	return kind == "x-consistent-hash" || kind == "x-modulus-hash"
}

func haveSeveralDestinations(bindings []*entry) bool {
	return slices.ContainsFunc(bindings, func(b *entry) bool {
		first := bindings[0]
		return b.text("destination") != first.text("destination") || b.text("destination_type") != first.text("destination_type")
	})
}

func queuesBehind(exchange place, bindings map[place][]*entry) (queues []place) {
	exchanges := []place{exchange}
	seen := map[place]bool{exchange: true}
	for i := 0; i < len(exchanges); i++ {
		for _, b := range bindings[exchanges[i]] {
			to := place{exchange.VHost, b.text("destination")}
			if b.text("destination_type") == "queue" {
				queues = append(queues, to)
			} else if !seen[to] {
				seen[to] = true
				exchanges = append(exchanges, to)
			}
		}
	}
	return queues
}

// rehashedBy returns the exchange for whose sake the queue's messages stay, or "".
func (m *migration) rehashedBy(q place) string {
	if m.AllowRehash || m.source.Product == leveret {
		return ""
	}
	return m.source.hashed[q]
}
