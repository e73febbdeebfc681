package preview

import (
	"reflect"
	"slices"

	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/forecast"
)

// maxRounds bounds how often dead letters are followed to a further queue.
const maxRounds = 6

// Forecaster returns a Forecast for each of the prospects, in their order.
type Forecaster func(*vhost.VHost, []forecast.Prospect) []forecast.Forecast

// outlook is one queue's part in an act.
type outlook struct {
	prospect *forecast.Prospect
	forecast forecast.Forecast
	// senders is how many queues' Letters make up those that arrive.
	senders int
	// refusedBy is a queue that would turn its dead letters away, or empty.
	refusedBy string
}

// chain follows an act from the queues that it changes to those that get their
// dead letters, where more may die. Each queue is forecast where it is led, so
// that takes rounds: a queue is asked again whenever what arrives there has changed.
type chain struct {
	v        *vhost.VHost
	forecast Forecaster
	// rewired are the exchanges whose routing the act changes, which a forecast cannot see.
	rewired map[string]bool
	queues  map[string]*outlook
}

// follow returns the outlooks of the queues that an act changes or sends dead letters to.
func follow(v *vhost.VHost, prospects []*forecast.Prospect, rewired map[string]bool, ask Forecaster) map[string]*outlook {
	c := chain{v: v, forecast: ask, rewired: rewired, queues: map[string]*outlook{}}
	var pending []*outlook
	for _, p := range prospects {
		o := &outlook{prospect: p}
		c.queues[p.Queue] = o
		if p.Threatens() {
			pending = append(pending, o)
		}
	}
	c.ask(pending)
	c.addWaitingLetters()
	pending = c.deliverLetters()
	for round := 1; round < maxRounds && len(pending) > 0; round++ {
		c.ask(pending)
		pending = c.deliverLetters()
	}
	for _, o := range pending {
		c.assumeTheWorst(o)
	}
	for _, o := range c.queues {
		c.countRefusals(o)
	}
	return c.queues
}

func (c *chain) ask(queues []*outlook) {
	prospects := make([]forecast.Prospect, len(queues))
	for i, o := range queues {
		prospects[i] = *o.prospect
	}
	for i, f := range c.forecast(c.v, prospects) {
		if slices.ContainsFunc(f.Through, func(exchange string) bool { return c.rewired[exchange] }) {
			f.Destroyed += f.DeadLettered
			f.DeadLettered = 0
			f.Letters = nil
			f.Unrouted = false
			f.Unfollowed = true
			f.AtMost = true
		}
		queues[i].forecast = f
	}
}

// addWaitingLetters brings in the queues whose dead letters wait for one that would stop refusing them.
func (c *chain) addWaitingLetters() {
	opened := map[string]bool{}
	for name, o := range c.queues {
		if o.prospect.StopsRefusing() {
			opened[name] = true
		}
	}
	if len(opened) == 0 {
		return
	}
	var waiting []*outlook
	for _, q := range c.v.Queues() {
		if q.Status().Dead == 0 {
			continue
		}
		p := forecast.ProspectAsItIs(q)
		if known := c.queues[q.Name()]; known != nil {
			p = *known.prospect
		}
		p.Redirects = true
		waiting = append(waiting, &outlook{prospect: &p})
	}
	c.ask(waiting)
	for _, o := range waiting {
		for _, letters := range o.forecast.Letters {
			if slices.ContainsFunc(letters.To, func(name string) bool { return opened[name] }) {
				c.queues[o.prospect.Queue] = o
			}
		}
	}
}

// deliverLetters tells each target what would arrive, and returns those for which that is news.
func (c *chain) deliverLetters() (changed []*outlook) {
	type arrival struct {
		forecast.Letters
		senders int
	}
	arriving := map[string]arrival{}
	for _, from := range c.queues {
		for _, letters := range from.forecast.Letters {
			letters.AtMost = letters.AtMost || from.forecast.AtMost
			for _, target := range letters.To {
				a := arriving[target]
				a.Add(letters)
				a.senders++
				arriving[target] = a
			}
		}
	}
	for name, a := range arriving {
		o := c.outlookOf(name)
		if o == nil || o.prospect.KeepsAllArrivals() {
			continue
		}
		o.senders = a.senders
		if !reflect.DeepEqual(o.prospect.Arriving, a.Letters) {
			o.prospect.Arriving = a.Letters
			changed = append(changed, o)
		}
	}
	return changed
}

// outlookOf returns nil if there is no such queue.
func (c *chain) outlookOf(name string) *outlook {
	if o := c.queues[name]; o != nil {
		return o
	}
	q := c.v.FindQueue(name)
	if q == nil {
		return nil
	}
	c.queues[name] = &outlook{prospect: new(forecast.ProspectAsItIs(q))}
	return c.queues[name]
}

// assumeTheWorst is for a queue to which dead letters were still on their way after the last round.
func (c *chain) assumeTheWorst(o *outlook) {
	o.forecast = forecast.Forecast{Unfollowed: true, Overfilled: true}
	o.forecast.AtMost = true
	o.forecast.Destroyed = o.prospect.Arriving.Count
	if q := c.v.FindQueue(o.prospect.Queue); q != nil {
		o.forecast.Destroyed += q.Status().Ready
	}
}

// countRefusals counts a queue's dead letters that none of their targets would take.
func (c *chain) countRefusals(o *outlook) {
	f := &o.forecast
	for _, letters := range f.Letters {
		refused, exact := c.refusedByAll(letters)
		if refused == 0 {
			continue
		}
		o.refusedBy = letters.To[0]
		letters.Count = refused
		f.AddUntaken(letters, o.prospect.After)
		if exact {
			f.DeadLettered -= refused
		} else {
			f.AtMost = true
		}
	}
}

// refusedByAll returns an upper bound unless it is exact. A full queue refuses
// the last that come, so what all targets refuse is what the roomiest does.
func (c *chain) refusedByAll(letters forecast.Letters) (refused int64, exact bool) {
	refused, exact = letters.Count, true
	for _, name := range letters.To {
		target := c.queues[name]
		if target == nil {
			return 0, true // the messages of a delaying exchange
		}
		refused = min(refused, target.forecast.Refused)
		exact = exact && target.knowsWhichItRefuses()
	}
	return refused, exact
}

// knowsWhichItRefuses is false if the letters of several queues compete for the last places.
func (o *outlook) knowsWhichItRefuses() bool {
	refusesAll := o.forecast.Refused == o.prospect.Arriving.Count
	return !o.forecast.AtMost && (o.senders == 1 || refusesAll)
}
