package persist

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/persist/internal/dbfiles"
	"github.com/leveret/leveret/persist/internal/layout"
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

// suspectList is what suspectsFile holds.
type suspectList struct {
	Losses []loss // not yet traced
	// Unclaimed are traced, but may have taken all keys of a replica: see ClaimGroups.
	Unclaimed []loss `json:",omitempty"`
	// OfReferrers may have taken the keys that say who names a large body: see restoreReferrers.
	OfReferrers []loss `json:"OfOwners,omitempty"`
	Groups      blame
}

func (list *suspectList) add(losses []loss) {
	for _, l := range losses {
		list.Losses = append(list.Losses, l)
		if l.touchesReferrers() {
			list.OfReferrers = append(list.OfReferrers, l)
		}
	}
}

func (list *suspectList) isEmpty() bool {
	return len(list.Losses)+len(list.Unclaimed)+len(list.OfReferrers)+len(list.Groups) == 0
}

// parseSuspects takes a list that it cannot read for a loss of anything.
func parseSuspects(data []byte) suspectList {
	list := suspectList{Groups: blame{}}
	if err := json.Unmarshal(data, &list); err != nil {
		list.add([]loss{{Last: []byte{0xFF}, Problem: "the list of damage is damaged: " + err.Error()}})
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
	// forBackup is nil unless a backup is being taken.
	forBackup *suspectList
}

func (u *suspects) load(s *Store) error {
	u.store = s
	u.traced.L = &u.mu
	u.stored.Groups = blame{}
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
	u.hasAny.Store(!u.stored.isEmpty())
	if !u.hasAny.Load() {
		u.store.must(u.store.space.files.Remove(u.store.path(suspectsFile)))
		u.store.must(dbfiles.SyncDir(u.store.space.files, u.store.space.dir)) // or a power cut would bring back the last suspect
		return
	}
	data, err := json.Marshal(u.stored)
	u.store.must(err)
	u.store.must(replaceFile(u.store.space.files, u.store.path(suspectsFile), data))
}

func (u *suspects) add(losses []loss) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stored.add(losses)
	if u.forBackup != nil {
		u.forBackup.add(losses)
	}
	u.save()
	u.startTracing()
}

// during runs a backup's checkpoint, and returns the list that belongs with it:
// all that was suspect before, and all that is lost meanwhile. What is mended
// meanwhile stays in it, as the checkpoint may be older than the mend. Calls must not overlap.
func (u *suspects) during(checkpoint func() error) (suspectList, error) {
	u.mu.Lock()
	u.forBackup = &suspectList{
		Losses:      slices.Clone(u.stored.Losses),
		Unclaimed:   slices.Clone(u.stored.Unclaimed),
		OfReferrers: slices.Clone(u.stored.OfReferrers),
		Groups:      maps.Clone(u.stored.Groups),
	}
	u.mu.Unlock()

	err := checkpoint()

	u.mu.Lock()
	defer u.mu.Unlock()
	list := *u.forBackup
	u.forBackup = nil
	return list, err
}

// ofReferrers returns the losses that restoreReferrers has yet to make good.
func (u *suspects) ofReferrers() []loss {
	if !u.hasAny.Load() {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.stored.OfReferrers)
}

// referrersRestored takes back the first count of those losses.
func (u *suspects) referrersRestored(count int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.stored.OfReferrers = u.stored.OfReferrers[count:]
	u.save()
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

// trace runs on a goroutine of its own, for the first of the stored losses.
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
	u.store.janitor.wake() // it may have referrers to restore
	if listen != nil {
		listen(slices.Sorted(maps.Keys(groups)))
	}
}

// blameMember adds what only a member can lose. It needs u.mu.
func (u *suspects) blameMember(losses []loss, groups blame) {
	earlier := u.stored.Groups[TopologyGroup]
	ofIdentity := earlier != nil && earlier.OfIdentity || slices.ContainsFunc(losses, loss.touchesIdentity)
	for _, l := range losses {
		if l.touchesIdentity() || l.touches(layout.LogPrefix(nil, TopologyGroup)) {
			groups[TopologyGroup] = &DamageError{Problem: l.Problem}
		}
		if l.touchesReferrers() {
			// Nothing says any more whose body that was, and a log's entry may have named it.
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
