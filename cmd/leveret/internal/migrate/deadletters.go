package migrate

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/exchange"
	"github.com/leveret/leveret/vhost/setting"
)

// deadLetterRoute is where a queue sends its dead letters. Without a key, each keeps its own.
type deadLetterRoute struct {
	exchange, key string
	hasKey        bool
}

// deadLetterRoutes has those of the queues that have one.
func deadLetterRoutes(queues []queueInfo) map[place]deadLetterRoute {
	routes := map[place]deadLetterRoute{}
	for i := range queues {
		q := &queues[i]
		if name, deadLetters := q.text(setting.DeadLetterExchange); deadLetters {
			key, hasKey := q.text(setting.DeadLetterRoutingKey)
			routes[q.place] = deadLetterRoute{exchange: name, key: key, hasKey: hasKey}
		}
	}
	return routes
}

// cameAsDeadLetter reports whether a message has come the way that a queue's dead letters take.
func (s *survey) cameAsDeadLetter(from place, m *client.Message) bool {
	route, deadLetters := s.deadLetterRoutes[from]
	return deadLetters && route.exchange == m.Exchange && (!route.hasKey || route.key == m.RoutingKey)
}

// caughtQueues returns those of the queues with a fixed delivery limit whose
// dead letters are sure to reach a queue. Any doubt leaves a queue out.
func (d definitions) caughtQueues(queues []queueInfo, routes map[place]deadLetterRoute) map[place]bool {
	// A queue that dead-letters in turn may be part of a cycle, in which the source drops a letter.
	keeps := map[place]bool{}
	for _, q := range queues {
		_, deadLetters := routes[q.place]
		keeps[q.place] = q.counted && !deadLetters
	}
	kinds := map[place]string{}
	for _, x := range d.sections["exchanges"] {
		kinds[x.place()] = x.text("type")
	}
	bindings := d.bindingsByExchange()
	caught := map[place]bool{}
	for _, q := range queues {
		route, deadLetters := routes[q.place]
		if !deadLetters || q.limitFixedBy() == "" {
			continue
		}
		if route.exchange == "" {
			caught[q.place] = route.hasKey && keeps[place{q.VHost, route.key}]
			continue
		}
		x := place{q.VHost, route.exchange}
		kind := cmp.Or(kinds[x], builtInKinds[x.Name])
		caught[q.place] = slices.ContainsFunc(bindings[x], func(b *entry) bool {
			toKeeper := b.text("destination_type") == "queue" && keeps[place{q.VHost, b.text("destination")}]
			return toKeeper && route.isTakenBy(kind, b.text("routing_key"))
		})
	}
	return caught
}

// builtInKinds has the exchanges that no export lists.
var builtInKinds = map[string]string{"amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic"}

// isTakenBy reports whether a binding of an exchange of that kind matches every letter.
func (r deadLetterRoute) isTakenBy(kind, bindingKey string) bool {
	if kind == "fanout" || kind == "topic" && bindingKey == "#" {
		return true
	}
	if !r.hasKey || kind != "direct" && kind != "topic" {
		return false
	}
	table, err := exchange.New[bool](kind, nil)
	if err != nil {
		return false
	}
	if err := table.Bind(new(exchange.Handle), bindingKey, nil, "", true); err != nil {
		return false
	}
	matches := table.Match(&exchange.Message{Keys: [][]byte{[]byte(r.key)}}, nil)
	return len(matches) > 0
}
