package vhost

import (
	"cmp"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost/setting"
)

// Right is a kind of access to a queue or an exchange.
type Right uint8

// Configure declares and deletes; Write leads messages in, and Read takes them out.
const (
	Configure Right = iota
	Write
	Read
)

func (r Right) String() string { return [...]string{"configure", "write", "read"}[r] }

// Actor is a user as one vhost sees it. The nil Actor is the broker itself,
// which may do anything.
type Actor interface {
	Name() string
	May(right Right, name string) bool
	// TopicKeys returns nil if a topic exchange takes any routing key from the actor.
	TopicKeys(right Right, exchange string) func(key string) bool
}

// guard checks one actor's rights, and keeps the first refusal. Only need works without the vhost's lock.
type guard struct {
	v   *VHost
	who Actor
	err error
}

func (g *guard) need(right Right, kind, name string) {
	name = cleanName(name)
	if kind == "exchange" {
		name = cmp.Or(name, "amq.default")
	}
	if g.err == nil && g.who != nil && !g.who.May(right, name) {
		g.err = amqp.Errorf(amqp.AccessRefused, "%s access to %s refused for user '%s'", right, g.v.describe(kind, name), g.who.Name())
	}
}

// publishTo returns an exchange to which the actor may publish.
func (g *guard) publishTo(name []byte) (*exchangeNode, error) {
	x := g.v.exchanges[string(name)]
	if x == nil {
		g.need(Write, "exchange", string(name)) // who has no right is not told what exists
		return nil, cmp.Or(g.err, g.v.NotFound("exchange", string(name)))
	}
	g.need(Write, "exchange", x.declared.Name)
	if g.err == nil && x.declared.Internal && g.who != nil {
		return nil, amqp.Errorf(amqp.AccessRefused, "cannot publish to internal %s", g.v.describe("exchange", x.declared.Name))
	}
	return x, g.err
}

// topicKeys returns nil if any routing key will do. x may be nil.
func (g *guard) topicKeys(right Right, x *exchangeNode) func(string) bool {
	if g.who == nil || x == nil || x.declared.routing() != "topic" {
		return nil
	}
	return g.who.TopicKeys(right, x.declared.Name)
}

func (g *guard) needKey(right Right, x *exchangeNode, allowed func(string) bool, key string) {
	if g.err == nil && allowed != nil && !allowed(key) {
		g.err = amqp.Errorf(amqp.AccessRefused, "%s access to topic '%s' in %s refused for user '%s'",
			right, key, g.v.describe("exchange", x.declared.Name), g.who.Name())
	}
}

func (g *guard) needKeysOf(c *record.Content, x *exchangeNode, allowed func(string) bool) error {
	var usual [1][]byte
	for _, key := range message.AppendKeys(usual[:0], c) {
		g.needKey(Write, x, allowed, string(key))
	}
	return g.err
}

// needDiversion is for an argument that sends a resource's messages on to an
// exchange. One that is already in force needs no right.
func (g *guard) needDiversion(kind, name, argument string, wanted, current amqp.Table) {
	value, _ := wanted.Get(argument)
	target, diverts := value.(string)
	if diverts && setting.SameArgument("", argument, wanted, current) != nil {
		g.need(Read, kind, name)
		g.need(Write, "exchange", target)
	}
}

// authorize checks the commands that permissions cover. The others, such as
// policies, go by a user's role, which is the caller's to check.
func (g *guard) authorize(c Command) {
	switch c := c.(type) {
	case DeclareQueue:
		name := cmp.Or(cleanName(c.Name), c.GeneratedName)
		g.need(Configure, "queue", name)
		g.needDiversion("queue", name, setting.Argument(setting.DeadLetterExchange), c.Arguments, g.v.queues[name].currentArguments())
	case EditQueue:
		g.needEdit(c)
	case DeleteQueue:
		g.need(Configure, "queue", c.Name)
	case DeclareExchange:
		var current amqp.Table
		if x := g.v.exchanges[cleanName(c.Name)]; x != nil {
			current = x.declared.Arguments
		}
		g.need(Configure, "exchange", c.Name)
		g.needDiversion("exchange", c.Name, setting.AlternateExchange, c.Arguments, current)
	case DeleteExchange:
		g.need(Configure, "exchange", c.Name)
	case Bind:
		g.needEnds(c.Binding)
	case Unbind:
		g.needEnds(c.Binding)
	}
}

func (g *guard) needEdit(c EditQueue) {
	g.need(Configure, "queue", c.Name)
	g.need(Read, "queue", c.Name) // any edit can send the queue's messages on, or drop them
	q := g.v.queues[c.Name]
	current := q.currentArguments()
	if _, reroutes := c.Arguments.Get(setting.Argument(setting.DeadLetterRoutingKey)); reroutes {
		// Another key reaches other queues, as a publish to the exchange would.
		g.needDiversion("queue", c.Name, setting.Argument(setting.DeadLetterExchange), setting.Edited(current, c.Arguments), nil)
		if q != nil && q.DeadLetterRule().Exchange != nil {
			g.need(Write, "exchange", *q.DeadLetterRule().Exchange)
		}
	}
	g.needDiversion("queue", c.Name, setting.Argument(setting.DeadLetterExchange), c.Arguments, current)
}

func (g *guard) needEnds(b Binding) {
	g.need(Write, b.destinationKind(), b.Destination)
	g.need(Read, "exchange", b.Source)
	x := g.v.exchanges[cleanName(b.Source)]
	g.needKey(Read, x, g.topicKeys(Read, x), b.Key)
}

// checkRight needs no lock.
func (v *VHost) checkRight(who Actor, right Right, kind, name string) error {
	g := guard{v: v, who: who}
	g.need(right, kind, name)
	return g.err
}

// ReadableQueue is Queue for one who means to consume, get or purge.
func (v *VHost) ReadableQueue(who Actor, name string, owner Owner) (*Queue, error) {
	if err := v.checkRight(who, Read, "queue", name); err != nil {
		return nil, err
	}
	return v.Queue(name, owner)
}
