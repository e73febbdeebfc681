package transfer

import (
	"slices"

	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// planner finds each message's targets, and what it is to look like there.
type planner struct {
	Order
	who    vhost.Actor
	from   *vhost.Queue
	named  *vhost.Queue // for ToQueue
	router vhost.Router
}

func (p *planner) plan(chosen []queue.Browsed) ([]Outcome, error) {
	if err := p.checkOrder(); err != nil {
		return nil, err
	}
	outcomes := make([]Outcome, len(chosen))
	for i := range chosen {
		o := &outcomes[i]
		o.browsed = &chosen[i]
		o.from = p.from
		switch {
		case o.browsed.Due == 0 && o.browsed.State != record.Ready:
			o.Fate = InUse
		case p.Way != ToNowhere:
			if err := p.planOne(o); err != nil {
				return nil, err
			}
		}
	}
	return outcomes, nil
}

// checkOrder takes a move straight to a queue for a publish to the default exchange.
func (p *planner) checkOrder() error {
	switch p.Way {
	case ToNowhere:
		return nil
	case ToExchange:
		return p.checkExchange(p.Name)
	case ToOrigin:
		return p.checkExchange("")
	}
	if err := p.checkExchange(""); err != nil {
		return err
	}
	v := p.from.VHost()
	p.named = v.FindQueue(p.Name)
	if p.named == nil {
		return v.NotFound("queue", p.Name)
	}
	return nil
}

func (p *planner) checkExchange(name string) error {
	p.router.Lock(p.from.VHost(), p.who)
	defer p.router.Unlock()
	return p.router.Enter([]byte(name))
}

func (p *planner) planOne(o *Outcome) (err error) {
	var c record.Content
	o.browsed.Message.Open(&c)
	if p.from.IsStorage() {
		message.EndDelay(&c, nil)
	}
	o.Fate = NoTarget
	switch p.Way {
	case ToQueue:
		o.Targets = []*vhost.Queue{p.named}
	case ToExchange:
		o.Targets, err = p.route(&c)
	case ToOrigin:
		p.findOrigin(o, &c)
	}
	if len(o.Targets) == 0 {
		return err
	}
	o.Fate = Transferred

	// Its source has confirmed it as lasting, and a retry has shortened its TTL.
	c.Persistent = c.Persistent || p.from.Messages().Keeps(false)
	c.TTL, err = message.TTL(new(message.Properties(&c)))
	if err != nil {
		return err
	}
	o.ttl = c.TTL
	if err := message.Make(&c, message.Forwarded()); err != nil {
		return err
	}
	if p.Rehearsal == nil {
		o.message = c.Append(make([]byte, 0, c.Size()))
	}
	return nil
}

// findOrigin sets the outcome's target, or why it has none.
func (p *planner) findOrigin(o *Outcome, c *record.Content) {
	if o.browsed.Parked() {
		o.Targets = []*vhost.Queue{p.from}
		return
	}
	name, isDeadLetter := message.DiedIn(c)
	if !isDeadLetter {
		o.Fate = NotDeadLetter
		return
	}
	origin := p.from.VHost().FindQueue(name)
	if origin == nil {
		o.Missing = name
		return
	}
	o.Targets = []*vhost.Queue{origin}
	message.RestoreAddress(c)
}

func (p *planner) route(c *record.Content) ([]*vhost.Queue, error) {
	c.Exchange = []byte(p.Name)
	if p.Key != nil {
		c.RoutingKey = []byte(*p.Key)
		c.ExtraKeys = nil
	}
	r := &p.router
	r.Lock(p.from.VHost(), p.who)
	defer r.Unlock()
	if err := r.Enter(c.Exchange); err != nil {
		return nil, err
	}
	if err := r.CheckKeys(c); err != nil {
		return nil, err
	}
	r.Route(c)
	if wouldWait := slices.ContainsFunc(r.Queues(), (*vhost.Queue).IsStorage); wouldWait {
		message.EndDelay(c, nil)
		r.Route(c)
	}
	return slices.Clone(r.Queues()), nil
}
