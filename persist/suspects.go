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

	"github.com/leveret/leveret/persist/internal/dbfiles"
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
	// OfIdentity says of the topology that the node's identity may be lost or out of date too.
	OfIdentity bool `json:",omitempty"`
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

func (l loss) touchesIdentity() bool {
	return bytes.Compare(l.First, identityKey()) <= 0 && bytes.Compare(l.Last, identityKey()) >= 0
}

// touchesOwners reports whether the keys that say who names a large body may be among those lost.
func (l loss) touchesOwners() bool {
	const sectionSize = 1 + 8 + 1
	if !l.touches([]byte{layout.BlobSpace}) {
		return false
	}
	if len(l.First) < sectionSize || l.First[sectionSize-1] != layout.PieceSection {
		return true
	}
	return !bytes.HasPrefix(l.Last, l.First[:sectionSize])
}

// suspectList is what suspectsFile holds.
type suspectList struct {
	Losses []loss // not yet traced
	// Unclaimed are traced, but may have taken all keys of a replica: see ClaimGroups.
	Unclaimed []loss `json:",omitempty"`
	Groups    map[uint64]*DamageError
}

// parseSuspects takes a list that it cannot read for a loss of anything.
func parseSuspects(data []byte) suspectList {
	list := suspectList{Groups: map[uint64]*DamageError{}}
	if err := json.Unmarshal(data, &list); err != nil {
		list.Losses = []loss{{Last: []byte{0xFF}, Problem: "the list of damage is damaged: " + err.Error()}}
	}
	return list
}

// suspects knows the groups that may have lost records. Their older values may
// show again too, so nothing in such a group is sure until it is counted anew
// or replaced. A group is a queue or the topology. To trace a loss is to find
// the groups whose keys it spans.
type suspects struct {
	store  *Store
	hasAny atomic.Bool // lets Damaged answer without the lock

	mu      sync.Mutex
	traced  sync.Cond // tells that losses have been traced to their groups
	stored  suspectList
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
	u.stored = parseSuspects(data)
	u.hasAny.Store(true)
	return nil
}

// save needs u.mu.
func (u *suspects) save() {
	u.hasAny.Store(len(u.stored.Losses)+len(u.stored.Unclaimed)+len(u.stored.Groups) > 0)
	if !u.hasAny.Load() {
		u.store.must(u.store.space.files.Remove(u.store.path(suspectsFile)))
		u.store.must(dbfiles.SyncDir(u.store.space.files, u.store.space.dir)) // or a power cut would bring back the last suspect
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

func (u *suspects) start() {
	if u.hasAny.Load() && !u.store.IsMember() {
		u.forgetDeleted()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.running = true
	u.startTracing()
}

// forgetDeleted is for a single node, before any tracer runs. On a member, a
// group with no keys may be a replica that is lost whole.
func (u *suspects) forgetDeleted() {
	for group, damage := range maps.Clone(u.stored.Groups) {
		if !u.store.hasKeys(dataPrefix(group)) {
			u.store.Mended(group, damage)
		}
	}
	u.store.ClaimGroups(nil) // it may have been detached since the loss
}

// ClaimGroups is told the groups of which a member should have replicas. One that a
// loss has taken whole leaves no key to trace, and would pass for new. ClaimGroups
// makes those suspect, and returns them. It must follow each start and each loss.
func (s *Store) ClaimGroups(held []uint64) (blamed []uint64) {
	u := &s.suspects
	u.mu.Lock()
	defer u.mu.Unlock()
	u.awaitTracing()
	if len(u.stored.Unclaimed) == 0 {
		return nil
	}
	for _, l := range u.stored.Unclaimed {
		for _, group := range held {
			if u.stored.Groups[group] == nil && l.touches(layout.LogPrefix(nil, group)) {
				u.stored.Groups[group] = &DamageError{Group: group, Problem: l.Problem}
				blamed = append(blamed, group)
			}
		}
	}
	u.stored.Unclaimed = nil
	u.save()
	return blamed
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
	isMember := u.store.IsMember()
	u.mu.Lock()
	if isMember || u.listen != nil { // a member that runs may have lost all that says it is one
		u.blameMember(losses, groups)
	}
	maps.Copy(u.stored.Groups, groups)
	u.stored.Losses = u.stored.Losses[len(losses):]
	u.save()
	u.tracing = false
	u.startTracing()
	u.traced.Broadcast()
	listen := u.listen
	u.mu.Unlock()
	if listen != nil {
		listen(slices.Sorted(maps.Keys(groups)))
	}
}

// blameMember adds what only a member can lose. It needs u.mu.
func (u *suspects) blameMember(losses []loss, groups map[uint64]*DamageError) {
	earlier := u.stored.Groups[TopologyGroup]
	ofIdentity := earlier != nil && earlier.OfIdentity || slices.ContainsFunc(losses, loss.touchesIdentity)
	for _, l := range losses {
		if l.touchesIdentity() || l.touches(layout.LogPrefix(nil, TopologyGroup)) {
			groups[TopologyGroup] = &DamageError{Problem: l.Problem}
		}
		if l.touchesOwners() {
			// Nothing says any more whose body that was, and it will be swept.
			l.First = identityKey()
			l.Last = layout.PrefixEnd(identityKey())
		}
		if l.touches([]byte{layout.ReplicaSpace}) {
			u.stored.Unclaimed = append(u.stored.Unclaimed, l)
		}
	}
	if damage := groups[TopologyGroup]; damage != nil {
		damage.OfIdentity = ofIdentity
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

// Suspects returns the groups for which Damaged returns an error.
func (s *Store) Suspects() []uint64 {
	u := &s.suspects
	u.mu.Lock()
	defer u.mu.Unlock()
	u.awaitTracing()
	return slices.Sorted(maps.Keys(u.stored.Groups))
}

// OnDamage has listen told, after each loss, of the groups for which Damaged begins to return an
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
