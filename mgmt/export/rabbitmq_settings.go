package export

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost/setting"
)

// What follows changes nothing in an export. It names the settings that
// RabbitMQ would import, and then not put in force.

// nameLostSettings is for a queue that suitQueue has had.
func (d *Document) nameLostSettings(q *queue) {
	arguments := amqp.Table(q.Arguments)
	there := setting.Sources{Arguments: arguments}
	there.Policy = d.ifApplied(q, "policy", q.sources.Policy)
	there.Operator = d.ifApplied(q, "operator policy", q.sources.Operator)

	inForceHere, inForceThere := q.sources.InForce(), there.InForce()
	for _, key := range slices.Sorted(maps.Keys(inForceHere)) {
		ours, theirs := inForceHere[key], inForceThere[key]
		_, exported := arguments.Get(setting.Argument(key))
		switch {
		case !exported:
		case setting.IsLeveretOnly(key):
			d.leaveOut("the effect of x-%s of %s, which RabbitMQ 4.2 ignores", key, q)
		case ours.Source == setting.FromEdit && theirs.Source == setting.FromPolicy && !amqp.Equal(ours.Value, theirs.Value):
			d.leaveOut("the edit of x-%s to %v of %s: RabbitMQ has no edits, so its policy's %v will be in force", key, ours.Value, q, theirs.Value)
		}
	}
	size, resized := there.Policy.Get(setting.TargetGroupSize)
	edit := inForceHere[setting.QuorumInitialGroupSize]
	if resized && edit.Source == setting.FromEdit && !amqp.Equal(edit.Value, size) {
		d.leaveOut("the edit of x-quorum-initial-group-size to %v of %s: RabbitMQ has no edits, so its policy's %v is the target", edit.Value, q, size)
	}
}

// ifApplied returns the definition, or nil if RabbitMQ would pass over it for this queue.
func (d *Document) ifApplied(q *queue, noun string, definition amqp.Table) amqp.Table {
	kind := setting.TypeOf(amqp.Table(q.Arguments))
	for _, f := range definition {
		if setting.VoidsOnRabbitMQ(f.Name, kind) && !isMirroring(f.Name) { // the export drops those
			d.leaveOut("the whole %s of %s: RabbitMQ applies none with %s to a %s queue", noun, q, f.Name, kind)
			return nil
		}
	}
	return definition
}

// nameIgnoredArguments leaves the delaying and deduplicating types to suitExchangeType.
func (d *Document) nameIgnoredArguments(x *exchange) {
	for _, name := range []string{setting.Argument(setting.DelayedExchange), setting.Argument(setting.MessageDeduplication)} {
		if value, _ := amqp.Table(x.Arguments).Get(name); value == true {
			d.leaveOut("the effect of %s of %s, which RabbitMQ 4.2 ignores", name, x)
		}
	}
}
