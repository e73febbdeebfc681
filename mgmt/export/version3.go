package export

import (
	"cmp"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// version3 keeps a file of RabbitMQ 3 meaning what it did. There, a quorum
// queue has no delivery limit unless it is given one. The default is lifted by
// an edit, as an argument would lock out the applications that declare the queue.
type version3 struct {
	fromVersion3 bool
	// These are by vhost, as the import will leave them.
	defaultTypes map[string]setting.QueueType
	policySets   map[string]*vhost.PolicySet
	// These count the new queues whose limit is lifted, and those that name no type.
	unlimited, untyped int
}

func (p *plan) readVersion3(d *Document) {
	p.version3 = version3{
		fromVersion3: strings.HasPrefix(cmp.Or(d.RabbitMQVersion, d.RabbitVersion), "3."),
		defaultTypes: map[string]setting.QueueType{},
		policySets:   map[string]*vhost.PolicySet{},
	}
}

// wouldGainDeliveryLimit needs the file's vhosts and policies to be planned.
func (p *plan) wouldGainDeliveryLimit(e queue) bool {
	if !p.fromVersion3 || p.typeOf(e) != setting.Quorum {
		return false
	}
	if _, given := amqp.Table(e.Arguments).Get(setting.Argument(setting.DeliveryLimit)); given {
		return false
	}
	// An operator policy needs no look, as it beats the edit.
	policy := p.policiesOf(e.VHost).For(e.Name, setting.Quorum, false)
	if policy == nil {
		return true
	}
	_, given := policy.Definition.Get(setting.DeliveryLimit)
	return !given
}

// typeOf returns the type that the queue will get.
func (p *plan) typeOf(e queue) setting.QueueType {
	arguments := amqp.Table(e.Arguments)
	if _, given := arguments.Get(setting.QueueTypeArgument); given {
		return setting.TypeOf(arguments)
	}
	if !e.Durable || e.AutoDelete {
		return setting.Classic
	}
	kind, inFile := p.defaultTypes[e.VHost]
	if !inFile {
		settings, _ := p.topology.VHostSettings(e.VHost)
		kind = settings.DefaultQueueType
	}
	return cmp.Or(kind, p.topology.DefaultQueueType())
}

func (p *plan) policiesOf(name string) *vhost.PolicySet {
	if set := p.policySets[name]; set != nil {
		return set
	}
	var all []vhost.Policy
	if v := p.topology.VHost(name); v != nil {
		all = v.Policies()
	}
	for _, planned := range p.Policies[name] {
		all = append(all, vhost.Policy(planned))
	}
	set := new(vhost.PolicySet)
	for _, policy := range all {
		_ = set.Add(policy) // a bad pattern fails the import at its own entry
	}
	p.policySets[name] = set
	return set
}

func (p *plan) noticeVersion3() {
	if p.unlimited > 0 {
		p.notice("RabbitMQ 3 has no default delivery limit, so an edit sets x-delivery-limit to -1 on %s; "+
			"remove that edit where a policy is to set a limit", english.Plural(p.unlimited, "quorum queue", ""))
	}
	if p.untyped > 0 {
		p.notice("the file gives no type for %s, so the vhost's default decides; "+
			"the exports of rabbitmqctl have the types, and leveret migrate asks for them", english.Plural(p.untyped, "queue", ""))
	}
}
