package exchange

import "github.com/leveret/leveret/amqp"

// Federation's names on the wire, which are RabbitMQ's.
const (
	// FederationType is the exchange that a downstream broker declares here for its link.
	FederationType = "x-federation-upstream"
	// Its arguments: how far a message may travel, and where this link leads.
	MaxHopsArgument         = "x-max-hops"
	DownstreamNameArgument  = "x-downstream-name"
	DownstreamVHostArgument = "x-downstream-vhost"
	// ReceivedFromHeader has a table for each link that a message has crossed, the last one first.
	ReceivedFromHeader = "x-received-from"
)

// federation is a fanout that keeps back a message that has travelled far
// enough, or that has been where the link leads.
type federation[D comparable] struct {
	fanout[D]
	maxHops        int64
	cluster, vhost string
	named          bool // links of old versions do not say where they lead
}

func newFederation[D comparable](args amqp.Table) (*federation[D], error) {
	value, given := args.Get(MaxHopsArgument)
	hops, isInteger := amqp.Integer(value)
	if !given {
		return nil, amqp.Errorf(amqp.PreconditionFailed, "Argument %s missing", MaxHopsArgument)
	}
	if !isInteger {
		return nil, amqp.Errorf(amqp.PreconditionFailed, "Argument %s must be of type long", MaxHopsArgument)
	}
	name, _ := args.Get(DownstreamNameArgument)
	host, _ := args.Get(DownstreamVHostArgument)
	cluster, hasCluster := name.(string)
	vhost, hasVHost := host.(string)
	return &federation[D]{maxHops: hops, cluster: cluster, vhost: vhost, named: hasCluster && hasVHost}, nil
}

func (f *federation[D]) match(m *Message, out []D) []D {
	if m.Properties != nil && !f.forwards(m.Properties.Headers) {
		return out
	}
	return f.fanout.match(out)
}

// forwards goes through the links that the message has crossed.
func (f *federation[D]) forwards(headers amqp.RawTable) bool {
	trail, _ := headers.Get(ReceivedFromHeader)
	hops := int64(0)
	for hop := range trail.Elements() {
		hops++
		if hops >= f.maxHops {
			return false
		}
		if f.named && hop.Tag == 'F' && holds(hop.Data, "cluster-name", f.cluster) && holds(hop.Data, "vhost", f.vhost) {
			return false
		}
	}
	return true
}

func holds(t amqp.RawTable, name, want string) bool {
	value, _ := t.Get(name)
	text, isText := value.Text()
	return isText && string(text) == want
}

func (*federation[D]) keysDecide() bool { return false }
