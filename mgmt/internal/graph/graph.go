// Package graph gathers the ways that lead to a queue or an exchange, and away from it.
package graph

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/vhost"
)

const (
	// UsualDepth and MaxDepth are steps each way.
	UsualDepth = 4
	MaxDepth   = 16

	maxNodes    = 200
	maxEdges    = 50   // of one node, each way
	maxGathered = 1000 // of one node's bindings. Up to there, the same ones are shown each time.
)

// Graph is the surroundings of its first node.
type Graph struct {
	Nodes     []*Node `json:"nodes"`
	Edges     []Edge  `json:"edges"`
	Truncated bool    `json:"truncated"`
}

// Node is a queue or an exchange.
type Node struct {
	ID        string `json:"id"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Type      string `json:"type"`
	Column    int    `json:"column"`
	Missing   bool   `json:"missing"`
	More      int    `json:"more"`
	Messages  *int64 `json:"messages,omitempty"`
	Consumers *int   `json:"consumers,omitempty"`
}

// Edge is a way from one node to another.
type Edge struct {
	From       string          `json:"from"`
	To         string          `json:"to"`
	Kind       string          `json:"kind"`
	RoutingKey *string         `json:"routing_key"`
	Arguments  tablejson.Table `json:"arguments"`
}

var defaultExchange = vhost.End{IsExchange: true}

// side is the ways that lead from a node, or those that lead to it.
type side struct {
	end      vhost.End
	outwards bool
}

func (s side) near(link vhost.Link) vhost.End {
	if s.outwards {
		return link.From
	}
	return link.To
}

func (s side) far(link vhost.Link) vhost.End {
	if s.outwards {
		return link.To
	}
	return link.From
}

type builder struct {
	Graph
	v          *vhost.VHost
	nodes      map[vhost.End]*Node
	diversions []vhost.Link // the ways to alternate and dead-letter exchanges
	expanded   map[side]bool
	omitted    map[side]int // how many edges were left out
	drawn      map[edgeIdentity]bool
}

type edgeIdentity struct{ from, to, kind, key, arguments string }

// Around follows the links downstream and upstream. It leaves out what only shares a source or a target.
func Around(v *vhost.VHost, centre vhost.End, depth int) Graph {
	b := builder{
		Graph: Graph{Edges: []Edge{}}, v: v,
		nodes: map[vhost.End]*Node{}, diversions: diversionsOf(v), expanded: map[side]bool{}, omitted: map[side]int{}, drawn: map[edgeIdentity]bool{},
	}
	b.node(centre, 0)
	frontier := []side{{centre, true}, {centre, false}}
	for distance := 1; len(frontier) > 0; distance++ {
		var next []side
		// A later step may come to the default exchange with another key.
		delete(b.expanded, side{defaultExchange, true})
		delete(b.expanded, side{defaultExchange, false})
		for _, s := range frontier {
			if !b.expanded[s] {
				b.expanded[s] = true
				next = append(next, b.expand(s, distance, distance <= depth)...)
			}
		}
		frontier = next
	}
	return b.Graph
}

// diversionsOf adds the default exchange's bindings that they use.
func diversionsOf(v *vhost.VHost) []vhost.Link {
	all := v.Diversions()
	implied := map[string]bool{}
	for _, link := range all {
		if link.To == defaultExchange && link.Key != nil && !implied[*link.Key] {
			implied[*link.Key] = true
			all = append(all, vhost.Link{From: link.To, To: vhost.End{Name: *link.Key}, Kind: vhost.ByBinding, Key: link.Key})
		}
	}
	return all
}

// expand draws one side of a node, or if it may not go further counts what is there.
func (b *builder) expand(s side, distance int, further bool) (next []side) {
	links, total := b.v.BindingsAt(s.end, s.outwards, maxGathered)
	diversions, diverted := b.diversionsAt(s)
	links = append(links, diversions...)
	total += diverted
	slices.SortFunc(links, func(x, y vhost.Link) int { // an alternate before the bindings
		return cmp.Or(cmp.Compare(x.Kind, y.Kind), cmp.Compare(s.far(x).Name, s.far(y).Name), cmp.Compare(keyOf(x), keyOf(y)))
	})
	if !s.outwards {
		distance = -distance
	}
	for _, link := range links[:min(len(links), maxEdges)] {
		if b.nodes[s.far(link)] == nil && (!further || len(b.Nodes) == maxNodes) {
			continue
		}
		b.node(s.far(link), distance)
		b.draw(link)
		if further {
			next = append(next, side{s.far(link), s.outwards})
		}
		total--
	}
	b.nodes[s.end].More += total - b.omitted[s]
	b.omitted[s] = total
	b.Truncated = b.Truncated || total > 0
	return next
}

// diversionsAt is like vhost.VHost.BindingsAt.
func (b *builder) diversionsAt(s side) (some []vhost.Link, total int) {
	keys := b.keysThrough(s)
	for _, link := range b.diversions {
		keyFits := keys == nil || link.Key != nil && keys[*link.Key]
		if s.near(link) != s.end || !keyFits {
			continue
		}
		total++
		if total <= maxGathered {
			some = append(some, link)
		}
	}
	return some, total
}

// keysThrough returns the keys by which the graph has come to the default exchange, which would
// otherwise join all the queues that dead-letter through it. For any other node it returns nil.
func (b *builder) keysThrough(s side) map[string]bool {
	if s.end != defaultExchange || b.Nodes[0] == b.nodes[s.end] {
		return nil
	}
	keys := map[string]bool{}
	for _, e := range b.Edges {
		if e.RoutingKey != nil && (s.outwards && e.To == id(s.end) || !s.outwards && e.From == id(s.end)) {
			keys[*e.RoutingKey] = true
		}
	}
	return keys
}

func keyOf(link vhost.Link) string {
	if link.Key == nil {
		return ""
	}
	return *link.Key
}

func (b *builder) draw(link vhost.Link) {
	e := Edge{id(link.From), id(link.To), link.Kind, link.Key, tablejson.Table(link.Arguments)}
	identity := edgeIdentity{e.From, e.To, e.Kind, keyOf(link), string(link.Arguments.Append(nil))}
	if !b.drawn[identity] {
		b.drawn[identity] = true
		b.Edges = append(b.Edges, e)
	}
}

func kindOf(end vhost.End) string {
	if end.IsExchange {
		return "exchange"
	}
	return "queue"
}

func id(end vhost.End) string { return kindOf(end) + ":" + end.Name }

func (b *builder) node(end vhost.End, column int) {
	if b.nodes[end] != nil {
		return
	}
	n := &Node{ID: id(end), Kind: kindOf(end), Name: end.Name, Column: column, Missing: true}
	if end.IsExchange {
		x, found := b.v.Exchange(end.Name)
		n.Type = x.Type
		n.Missing = !found
	} else if q := b.v.FindQueue(end.Name); q != nil {
		status := q.Status()
		n.Type = string(q.Info().Type)
		n.Missing = false
		n.Messages = new(status.Ready + status.Unacked)
		n.Consumers = &status.Consumers
	}
	b.nodes[end] = n
	b.Nodes = append(b.Nodes, n)
}
