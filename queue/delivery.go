package queue

import "github.com/leveret/leveret/persist/record"

// Handle stands for a delivered message until it is settled.
type Handle struct {
	run *run
	// These mean what the maker of the handle likes. For a Queue they are the
	// consumer, or nil after Get, and the index in the run.
	Holder any
	Number uint64
}

// Delivery is a message on its way to a consumer.
type Delivery struct {
	Handle      Handle
	Message     record.Message
	Redelivered bool
	safe        bool       // its commit has ended
	step        record.Seq // its number, less the first of its run
	// Count is how often the message has come back, on a queue that shows it.
	Count uint32
	At    int64 // Unix milliseconds
	// Seq is set by a stream, whose offsets are one less.
	Seq record.Seq
}

// Place names a message to whoever leads its queue next.
type Place struct {
	Seq      record.Seq
	Priority uint8
	Kind     record.LaneKind
}

// Place returns where the message is. safe says that the message's commit has ended.
func (d *Delivery) Place() (p Place, safe bool) {
	r := d.Handle.run
	if r == nil { // it is a stream's
		return Place{Seq: d.Seq}, true
	}
	return Place{Seq: r.first + d.step, Priority: r.lane.id.Priority, Kind: r.lane.id.Kind}, d.safe
}

// describe fills in a zero Delivery. It does so in place, as a copy for each message is dear.
func (q *Queue) describe(d *Delivery, c *consumer, r *run, i int) {
	e := &r.entries[i]
	d.Handle.run = r
	d.Handle.Holder = c
	d.Handle.Number = uint64(i)
	d.Message = e.Message
	d.Redelivered = r.isRepeat(i)
	d.At = q.lastNow
	d.safe = r.safe
	d.step = e.Seq - r.first
	showsCount := q.settings.Quorum || q.settings.DeliveryLimit != Unlimited || q.settings.RetryAfter != 0
	if showsCount {
		d.Count = r.slots[i].Returns
	}
}

// Numbers returns the numbers of those of the deliveries that are still held.
func (q *Queue) Numbers(handles []Handle) (numbers []record.Seq) {
	onDisk := map[*run][]int{}
	q.mu.Lock()
	for _, h := range handles {
		r, i := h.run, int(h.Number)
		switch {
		case i >= len(r.slots) || r.slots[i].State != record.Held:
		case r.entries == nil:
			onDisk[r] = append(onDisk[r], i)
		default:
			numbers = append(numbers, r.entries[i].Seq)
		}
	}
	q.mu.Unlock()
	for r, indexes := range onDisk {
		stored := q.env.Store.Runs(r.lane.id, r.first, 1)
		for _, i := range indexes {
			if len(stored) > 0 && i < len(stored[0].Entries) {
				numbers = append(numbers, stored[0].Entries[i].Seq)
			}
		}
	}
	return numbers
}
