package crashtest_test

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/crashtest"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// wantEqualReplicas compares all that they have stored, with the bodies that lie
// apart. The audit then reads one of them, and so vouches for all.
func (w *world) wantEqualReplicas() {
	w.eventually("the replicas are equal and whole", crashtest.Patience, func() error {
		if err := w.checkServing(w.hosts[0]); err != nil {
			return err
		}
		first := w.hosts[0].process.insides.Load()
		bodies := bodies{}
		for _, q := range replicated(first) {
			if err := w.compareReplicas(q, first.Cluster.Locate(q), bodies); err != nil {
				return fmt.Errorf("%s: %w", q, err)
			}
		}
		return nil
	})
}

// replica is what one node has stored of a queue.
type replica struct {
	lanes []record.LaneState
	runs  []record.Run
	waits []record.WaitingRun
}

func readReplica(store *persist.Store, id uint64) (r replica) {
	r.lanes = store.Lanes(id)
	for _, l := range r.lanes {
		r.runs = append(r.runs, store.Runs(l.Lane, 0, math.MaxInt)...)
	}
	r.waits, _ = store.WaitingRuns(id, record.Due{}, record.Never, math.MaxInt)
	return r
}

func (w *world) compareReplicas(q *vhost.Queue, where cluster.Whereabouts, bodies bodies) error {
	var first *replica
	for _, h := range w.hosts {
		insides := h.process.insides.Load()
		if insides == nil {
			return fmt.Errorf("%s does not serve", h.name)
		}
		stored := readReplica(insides.Store, q.ID())
		if !slices.ContainsFunc(where.Replicas, func(r cluster.Replica) bool { return r.Name == h.name }) {
			if len(stored.lanes) > 0 {
				return fmt.Errorf("%s keeps it, and has no replica", h.name)
			}
			continue
		}
		if first == nil {
			first = &stored
		}
		if !reflect.DeepEqual(*first, stored) {
			return fmt.Errorf("it differs on %s: %+v and %+v", h.name, first.lanes, stored.lanes)
		}
		for _, blob := range stored.blobs() {
			if err := bodies.check(insides.Store, blob); err != nil {
				return fmt.Errorf("on %s: %w", h.name, err)
			}
		}
	}
	return nil
}

// blobs returns the large bodies of the messages that are not settled.
func (r replica) blobs() (all []record.Blob) {
	runs := slices.Clone(r.runs)
	for _, waiting := range r.waits {
		runs = append(runs, waiting.Run)
	}
	for _, run := range runs {
		for i, e := range run.Entries {
			if e.Message != nil && run.Slots[i].State != record.Settled && e.Message.Blob().ID != 0 {
				all = append(all, e.Message.Blob())
			}
		}
	}
	return all
}

// bodies has the first copy that was read of each, and the stores that have been seen to agree.
type bodies map[record.Blob]*body

type body struct {
	data   []byte
	stores []*persist.Store
}

func (b bodies) check(store *persist.Store, blob record.Blob) error {
	known := b[blob]
	if known != nil && slices.Contains(known.stores, store) {
		return nil
	}
	var data []byte
	for uint64(len(data)) < blob.Size {
		var found bool
		if data, found = store.PeekBlob(data, blob, uint64(len(data))); !found {
			return fmt.Errorf("a body of %d bytes lacks its piece at %d", blob.Size, len(data))
		}
	}
	if known == nil {
		known = &body{data: data}
		b[blob] = known
	}
	if !bytes.Equal(data, known.data) {
		return fmt.Errorf("a body of %d bytes differs from another replica's", blob.Size)
	}
	known.stores = append(known.stores, store)
	return nil
}
