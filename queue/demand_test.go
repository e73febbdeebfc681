package queue

import "testing"

func TestDemand(t *testing.T) {
	withRig(t, ample, func(r *rig) {
		r.open(Defaults())
		was, changed, _ := r.Demand()
		want := func(when string, demand bool) {
			t.Helper()
			r.rest()
			signalled := false
			select {
			case <-changed:
				signalled = true
			default:
			}
			equal(t, when+": signalled", signalled, demand != was)
			was, changed, _ = r.Demand()
			equal(t, when, was, demand)
		}
		want("with no consumer", false)

		link := &receiver{take: func(*Delivery) {}}
		equal(t, "subscribe", r.Subscribe(link, ConsumerOptions{Priority: -1}), nil)
		want("with only a link", false)

		var held []Handle
		worker := &receiver{room: 2, take: func(d *Delivery) { held = append(held, d.Handle) }}
		equal(t, "subscribe", r.Subscribe(worker, ConsumerOptions{Prefetch: 2}), nil)
		want("with an idle consumer", true)
		r.publish(small)
		want("below its prefetch", true)
		r.publish(small)
		want("at its prefetch, before it has refused anything", false)
		r.publish(small)
		r.Settle(held[:1], Ack)
		want("with a message ready", false)
		worker.grant(2)
		r.rest()
		r.Settle(held[1:], Ack)
		want("when all is settled", true)
		worker.Cancel()
		want("when it has left", false)

		r.Stop()
		<-changed
		_, _, err := r.Demand()
		equal(t, "after a stop", err, ErrDeleted)
	})
}
