package vhost

import (
	"github.com/leveret/leveret/persist/record"
)

// transferInSteps calls move for one step's stretch of planned after another,
// until it fails. What the disk has no room for is Refused.
func (v *VHost) transferInSteps(planned []*Outcome, move func(from, to int) error) error {
	for from := 0; from < len(planned); {
		count, cost, shared := v.fillTransferStep(planned[from:])
		if count == 0 {
			planned[from].Fate = Refused
			from++
			continue
		}
		err := v.transferStep(cost, func() error { return move(from, from+count) })
		for _, blob := range shared {
			v.env.Queues.Store.Unpin(blob)
		}
		if err != nil {
			return err
		}
		from += count
	}
	return nil
}

// fillTransferStep counts the first of planned, up to a step's cost or one that
// the disk does not take. The bodies that it shares are pinned for the caller.
func (v *VHost) fillTransferStep(planned []*Outcome) (count, cost int, shared []record.Blob) {
	for _, o := range planned {
		if cost >= v.Budget().FullStep() || !v.diskTakes(o) {
			break
		}
		count++
		if len(o.Targets) == 0 {
			continue
		}
		var c record.Content
		o.message.Open(&c)
		if v.shares(c.Body, len(o.Targets)) {
			c = v.share(c)
			o.message = c.Append(nil)
			shared = append(shared, c.Blob)
		}
		cost += len(o.Targets) * v.copyCost(len(o.message), c.Blob)
	}
	return count, cost, shared
}

func (v *VHost) transferStep(cost int, move func() error) error {
	if v.Clustered() {
		return move()
	}
	turn := v.Budget().TakeTurn(cost)
	defer turn.End(v.env.Queues.Journal)
	return move()
}
