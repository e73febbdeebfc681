package persist

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// suspectsFile exists while a loss has not been made good. It is no record of
// the database, as it is written where the database cannot be used.
const suspectsFile = "SUSPECT"

// DamageError says that a group's stored data or log cannot be trusted.
type DamageError struct {
	Group   uint64
	Problem string
}

func (e *DamageError) Error() string { return e.Problem }

// loss is the keys of a blanked block, both ends included.
type loss struct {
	First, Last []byte
	Problem     string
}

func (l loss) touches(prefix []byte) bool {
	return bytes.Compare(l.First, layout.PrefixEnd(prefix)) < 0 && bytes.Compare(l.Last, prefix) >= 0
}

// suspects knows the groups that may have lost records. Their older values may
// show again too, so nothing in such a group is sure until it is counted anew
// or replaced. A group is a queue or the topology. To trace a loss is to find
// the groups whose keys it spans.
type suspects struct {
	store  *Store
	hasAny atomic.Bool // lets Damaged answer without the lock

	mu     sync.Mutex
	traced sync.Cond // tells that losses have been traced to their groups
	stored struct {
		Losses []loss // not yet traced
		Groups map[uint64]*DamageError
	}
	running bool // from start to stop
	tracing bool
	tracers sync.WaitGroup
	listen  func(groups []uint64)
}

func (u *suspects) load(s *Store) error {
	u.store = s
	u.traced.L = &u.mu
	u.stored.Groups = map[uint64]*DamageError{}
	data, err := s.readFile(suspectsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &u.stored); err != nil {
		u.stored.Losses = []loss{{Last: []byte{0xFF}, Problem: "the list of damage is damaged: " + err.Error()}}
	}
	u.hasAny.Store(true)
	return nil
}

// save needs u.mu.
func (u *suspects) save() {
	u.hasAny.Store(len(u.stored.Losses)+len(u.stored.Groups) > 0)
	if !u.hasAny.Load() {
		u.store.must(u.store.space.files.Remove(u.store.path(suspectsFile)))
		return
	}
	data, err := json.Marshal(u.stored)
	u.store.must(err)
	u.store.must(u.store.replaceFile(suspectsFile, data))
}

func (u *suspects) add(losses []loss) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stored.Losses = append(u.stored.Losses, losses...)
	u.save()
	u.startTracing()
}

// start also lets go of the groups that have been deleted since their loss.
func (u *suspects) start() {
	for group, damage := range maps.Clone(u.stored.Groups) { // no tracer runs yet
		if !u.store.hasKeys(dataPrefix(group)) && !u.store.hasKeys(layout.LogPrefix(nil, group)) {
			u.store.Mended(group, damage)
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.running = true
	u.startTracing()
}

func (u *suspects) stop() {
	u.mu.Lock()
	u.running = false
	u.mu.Unlock()
	u.tracers.Wait()
}

// startTracing needs u.mu.
func (u *suspects) startTracing() {
	if u.running && !u.tracing && len(u.stored.Losses) > 0 {
		u.tracing = true
		losses := slices.Clone(u.stored.Losses)
		u.tracers.Go(func() { u.trace(losses) })
	}
}

func (u *suspects) trace(losses []loss) {
	groups := u.store.groupsTouched(losses)
	u.mu.Lock()
	maps.Copy(u.stored.Groups, groups)
	u.stored.Losses = u.stored.Losses[len(losses):]
	u.save()
	u.tracing = false
	u.startTracing()
	u.traced.Broadcast()
	listen := u.listen
	u.mu.Unlock()
	if listen != nil && len(groups) > 0 {
		listen(slices.Sorted(maps.Keys(groups)))
	}
}

// awaitTracing needs u.mu.
func (u *suspects) awaitTracing() {
	for u.tracing {
		u.traced.Wait()
	}
}

func (s *Store) groupsTouched(losses []loss) map[uint64]*DamageError {
	groups := map[uint64]*DamageError{}
	blame := func(group uint64, prefixes ...[]byte) {
		for _, l := range losses {
			if slices.ContainsFunc(prefixes, l.touches) {
				groups[group] = &DamageError{Group: group, Problem: l.Problem}
			}
		}
	}
	// A group whose data is all lost still has its log, and the other way round.
	for _, space := range []byte{layout.PersistentSpace, layout.TransientSpace, layout.ReplicaSpace} {
		s.eachOwner(space, func(id uint64) {
			blame(id, dataPrefix(id), layout.QueuePrefix(nil, id, true), layout.LogPrefix(nil, id))
		})
	}
	s.eachOwner(layout.BlobSpace, func(id uint64) {
		blob := layout.BlobPrefix(nil, id)
		if !slices.ContainsFunc(losses, func(l loss) bool { return l.touches(blob) }) {
			return
		}
		owners := layout.OwnerPrefix(nil, id)
		s.scan(owners, layout.PrefixEnd(owners), func(it *cursor) {
			for ok := it.First(); ok; ok = it.Next() {
				owner := it.Key()[len(owners):]
				// A chunk is of no group. Its loss is told when it is read.
				if layout.IsBlobKey(it.Key()) && !layout.IsChunkKey(owner) {
					blame(layout.Owner(owner), blob)
				}
			}
		})
	})
	for _, l := range losses {
		if l.touches(dataPrefix(TopologyGroup)) {
			groups[TopologyGroup] = &DamageError{Problem: l.Problem}
			s.Report(record.Notice{Problem: l.Problem + "; definitions may be among them, and be missing or out of date after a restart"})
		}
		if l.touches([]byte{layout.ChunkSpace}) {
			s.Report(record.Notice{Problem: l.Problem + "; parts of committed transactions may be among them"})
		}
	}
	return groups
}

func (s *Store) hasKeys(prefix []byte) (found bool) {
	s.scan(prefix, layout.PrefixEnd(prefix), func(it *cursor) { found = it.First() })
	return found
}

// eachOwner calls use with each queue, blob or group that has a key in a space.
func (s *Store) eachOwner(space byte, use func(id uint64)) {
	first := func(id uint64) []byte { return append([]byte{space}, layout.LogPrefix(nil, id)[1:]...) }
	s.scan(first(0), []byte{space + 1}, func(it *cursor) {
		for ok := it.First(); ok; {
			id := layout.Owner(it.Key())
			use(id)
			ok = id < math.MaxUint64 && it.SeekGE(first(id+1))
		}
	})
}

// Damaged implements record.Store, and answers for any group. The error is a
// *DamageError, and stands, also after a restart, until Mended.
func (s *Store) Damaged(group uint64) error {
	u := &s.suspects
	if !u.hasAny.Load() {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.awaitTracing()
	if damage := u.stored.Groups[group]; damage != nil {
		return damage
	}
	return nil
}

// Mended implements record.Store. What made the loss good must be synced.
func (s *Store) Mended(group uint64, damage error) {
	u := &s.suspects
	u.mu.Lock()
	defer u.mu.Unlock()
	if standing := u.stored.Groups[group]; standing != nil && errors.Is(damage, standing) {
		delete(u.stored.Groups, group)
		u.save()
	}
}

// OnDamage has listen told of the groups for which Damaged begins to return an
// error, on a goroutine that Close waits for. It returns those for which it does already.
func (s *Store) OnDamage(listen func(groups []uint64)) []uint64 {
	u := &s.suspects
	u.mu.Lock()
	defer u.mu.Unlock()
	u.awaitTracing()
	u.listen = listen
	return slices.Sorted(maps.Keys(u.stored.Groups))
}

func damagedAt(key []byte, err error) error {
	return &DamageError{Group: layout.Owner(key), Problem: fmt.Sprintf("the record at key %x is damaged: %v", key, err)}
}
