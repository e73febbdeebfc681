package shovel

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology/linkspec"
)

const (
	forwardHeader   = "x-shovelled"
	timestampHeader = "x-shovelled-timestamp"
)

// router does to each message what the shovel's settings say.
type router struct {
	*linkspec.ShovelSettings
	hop amqp.Table
}

func (r router) route(_ *client.Event, m *client.Message) (forward bool) {
	if r.Target.HasExchange {
		m.Exchange = r.Target.Exchange
	}
	if r.Target.Queue != "" {
		m.Exchange = ""
		m.RoutingKey = r.Target.Queue
	} else if r.Target.HasKey {
		m.RoutingKey = r.Target.Key
	}
	if len(r.Properties) > 0 || r.AddForwardHeaders || r.AddTimestamp {
		pump.Edit(m, r.edit)
	}
	return true
}

func (r router) edit(p *amqp.Properties) {
	for name, value := range r.Properties {
		setProperty(p, name, value)
	}
	if r.AddForwardHeaders {
		earlier, _ := pump.Header(p, forwardHeader).([]any)
		pump.SetHeader(p, forwardHeader, append([]any{r.hop}, earlier...))
	}
	if r.AddTimestamp {
		pump.SetHeader(p, timestampHeader, time.Now().Unix())
	}
}

// hop is this shovel's entry in forwardHeader.
func (t *task) hop(source, target linkspec.URI) amqp.Table {
	hop := amqp.Table{
		{Name: "shovelled-by", Value: t.clusterName()},
		{Name: "shovel-type", Value: "dynamic"},
		{Name: "shovel-name", Value: t.parameter.Name},
		{Name: "shovel-vhost", Value: t.parameter.VHost},
		{Name: "src-uri", Value: source.String()},
		{Name: "dest-uri", Value: target.String()},
	}
	for side, e := range map[string]linkspec.End{"src": t.Source, "dest": t.Target} {
		if e.Queue != "" {
			hop = hop.With(side+"-queue", e.Queue)
		}
		if e.HasExchange {
			hop = hop.With(side+"-exchange", e.Exchange)
		}
		if e.HasKey {
			hop = hop.With(side+"-exchange-key", e.Key)
		}
	}
	return hop.Sorted()
}

// setProperty removes a property whose value is empty, or a delivery mode or priority of 0.
func setProperty(p *amqp.Properties, name string, value any) {
	flag, _ := p.Set(name, value) // it was checked with the shovel's definition
	if value == "" || value == int64(0) && flag != amqp.HasTimestamp {
		p.Present &^= flag
	}
}
