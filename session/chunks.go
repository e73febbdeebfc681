package session

import (
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
)

// A transaction of more than one step cannot reach its queues in one commit.
// Where a vhost has units, it is committed by storing a record of each chunk, together
// with its acknowledgements. Each step then removes records in the commit that
// gives their messages to the queues, and a start finishes what is left. Without
// units nothing is atomic across queues, and there are no records.
const (
	// maxLoadedSteps bounds the chunks that are in memory, for all transactions.
	maxLoadedSteps = 4
	// diskPause is how long a commit waits before it looks at the disk again.
	diskPause = 200 * time.Millisecond
)

// commitInSteps holds up the connection until the queues have it all. If the
// connection ends first, the commit goes on.
func (ch *Channel) commitInSteps() error {
	s := ch.session
	tx := ch.tx
	store := s.hub.Store
	m := &chunkMover{
		hub: s.hub, vhost: s.vhost, from: s.asSender(),
		chunks: tx.chunks, recorded: s.vhost.HasUnits(),
	}
	if m.recorded {
		store.RaiseFormat()
		s.vhost.Journal().Atomically(func() {
			store.KeepChunks(tx.chunks)
			ch.settleTransaction()
		})
		record.Sync(store)
	}
	// The pins are the mover's now, and a disk alarm must not close the channel for them.
	tx.chunks = nil
	tx.onDisk = 0
	ch.countDisk()
	m.start()
	if err := s.awaitProbing(m.done); err != nil || ch.closing {
		return err
	}
	if errors.Is(m.err, errStopping) {
		return s.shutDown()
	}
	if m.err != nil {
		return m.err
	}
	ch.settleTransaction() // without records only now, so that no acknowledgement outlasts a lost publish
	if ch.syncForwarded() != nil {
		return errCommitUnknown
	}
	ch.resetTransaction()
	if m.refused {
		return errCommitRefused
	}
	ch.sendCommitted()
	return nil
}

// FinishCommits gives the queues what committed transactions still owed them
// when the node stopped. What must wait for the disk goes on in the background.
func (h *Hub) FinishCommits() {
	chunks, damaged := h.Store.Chunks()
	if damaged > 0 {
		h.Store.Report(record.Notice{Problem: fmt.Sprintf("parts of committed transactions (%d) are damaged, and are left out", damaged)})
	}
	byVHost := map[string][]record.Chunk{}
	for _, chunk := range chunks {
		byVHost[chunk.VHost] = append(byVHost[chunk.VHost], chunk)
	}
	for name, chunks := range byVHost {
		v := h.Topology.VHost(name)
		if v == nil {
			h.Store.DropChunks(chunks) // their queues went with it
			continue
		}
		h.Log.Info().Str("vhost", name).Int("parts", len(chunks)).Msg("finishing transactions that were committed before the node stopped")
		m := &chunkMover{hub: h, vhost: v, chunks: chunks, recorded: true, restarted: true}
		m.start()
		select {
		case <-m.done:
		case <-m.diskShort:
			h.Log.Warn().Str("vhost", name).Msg("the disk is short: committed transactions reach their queues as those are drained")
		}
	}
}

// loadChunk adds a chunk's messages to a batch. Its only error is errCommitDamaged.
func (h *Hub) loadChunk(into *publish.Batch, v *vhost.VHost, chunk record.Chunk, restarted bool) error {
	err := errors.New("a piece of it is missing")
	if data, whole := h.Store.WholeBlob(chunk.Data); whole {
		err = into.Load(v, data, restarted)
	}
	if err != nil {
		problem := fmt.Sprintf("part %d of a transaction in the vhost %q is damaged, and is left out: %v", chunk.Data.ID, v.Name(), err)
		h.Store.Report(record.Notice{Problem: problem})
		return errCommitDamaged
	}
	return nil
}

var errStopping = errors.New("the node is stopping")

// chunkMover gives chunks to their queues, on a goroutine of its own.
type chunkMover struct {
	hub       *Hub
	vhost     *vhost.VHost
	from      *senders.Sender
	chunks    []record.Chunk // those that are left; pinned
	recorded  bool           // the store has a record of each
	restarted bool           // they were committed before this start

	diskShort chan struct{} // is given a value when the mover waits for the disk
	done      chan struct{}
	// To be read once it is done.
	refused bool
	err     error
}

func (m *chunkMover) start() {
	m.diskShort = make(chan struct{}, 1)
	m.done = make(chan struct{})
	m.hub.movers.Go(func() {
		defer close(m.done)
		if err := m.moveAll(); err != nil {
			m.err = err
		}
		m.hub.Store.UnpinChunks(m.chunks)
		record.Sync(m.vhost.Journal())
	})
}

func (m *chunkMover) moveAll() error {
	for len(m.chunks) > 0 {
		if m.hub.isStopping() {
			return errStopping
		}
		hadRoom, err := m.step()
		if err != nil {
			return err
		}
		if !hadRoom {
			m.awaitDisk()
		}
	}
	return nil
}

func (m *chunkMover) awaitDisk() {
	select {
	case m.diskShort <- struct{}{}:
	default:
	}
	clock.Sleep(m.hub.stopping, diskPause)
}

// step moves the next chunks, if the disk has room for them.
func (m *chunkMover) step() (hadRoom bool, err error) {
	m.hub.loadedSteps <- struct{}{}
	defer func() { <-m.hub.loadedSteps }()
	batch := publish.Batch{From: m.from}
	count := m.load(&batch)
	if !batch.ClaimDisk() {
		return false, nil
	}
	store := m.hub.Store
	moved := m.chunks[:count]
	var out publish.Delivered
	publish.InTurn(m.vhost, batch.Cost(), func() {
		out = batch.DeliverInUnit(nil)
		if len(out.Failed) > 0 {
			return
		}
		if m.recorded {
			store.DropChunks(moved)
		} else {
			store.UnpinChunks(moved)
		}
	})
	out.Owed.Deliver()
	if len(out.Failed) > 0 {
		return true, errCommitUnknown
	}
	m.chunks = m.chunks[count:]
	m.refused = m.refused || len(out.Refused) > 0
	return true, nil
}

// load fills one step, and returns how many chunks that took. One that is
// damaged leaves the list, and keeps its record for a check to report.
func (m *chunkMover) load(batch *publish.Batch) (count int) {
	step := m.vhost.Budget().FullStep()
	size := 0
	for count < len(m.chunks) && max(batch.Cost(), size) < step {
		chunk := m.chunks[count]
		if err := m.hub.loadChunk(batch, m.vhost, chunk, m.restarted); err != nil {
			m.err = err
			m.hub.Store.UnpinChunks([]record.Chunk{chunk})
			m.chunks = append(m.chunks[:count:count], m.chunks[count+1:]...)
			continue
		}
		size += int(chunk.Data.Size)
		count++
	}
	return count
}
