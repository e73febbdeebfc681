package vhost

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// transferInSteps calls move for one step's stretch of planned after another,
// until it fails. What the disk has no room for is Refused.
func (v *VHost) transferInSteps(planned []*Outcome, move func(from, to int) error) error {
	for from := 0; from < len(planned); {
		if !v.diskTakes(planned[from]) {
			for _, o := range planned[from:] {
				o.Fate = Refused
			}
			return nil
		}
		var shared []record.Blob
		to, cost := from, 0
		for ; to < len(planned) && cost < v.Budget().FullStep(); to++ {
			o := planned[to]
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
		err := v.transferStep(cost, func() error { return move(from, to) })
		for _, blob := range shared {
			v.env.Queues.Store.Unpin(blob)
		}
		if err != nil {
			return err
		}
		from = to
	}
	return nil
}

// diskTakes lets an operator discard at any time, and move under an alarm what gains no copy by it.
func (v *VHost) diskTakes(o *Outcome) bool {
	switch disk, _ := v.Budget().Disk(); disk {
	case queue.DiskFull:
		return len(o.Targets) == 0
	case queue.DiskShort:
		return len(o.Targets) <= 1
	}
	return true
}

func (v *VHost) transferStep(cost int, move func() error) error {
	if !v.Clustered() {
		defer v.Budget().TakeTurn(cost).End(v.env.Queues.Journal)
	}
	return move()
}
