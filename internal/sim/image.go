package sim

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// blockSize is the unit in which unsynced bytes survive a power cut.
const blockSize = 4096

// AfterPowerCut returns a new disk with what is synced on this one, and each
// other block and name with a chance of so many percent. This one works on.
func (d *Disk) AfterPowerCut(percent int, random *rand.Rand) *Disk {
	return d.image(func() bool { return random.IntN(100) < percent })
}

// Copy returns a new disk with all that is on this one.
func (d *Disk) Copy() *Disk { return d.image(func() bool { return true }) }

func (d *Disk) image(survives func() bool) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	image := &Disk{size: d.size, foreign: d.foreign, peak: d.peak}
	image.root = image.recover(d.root, survives)
	return image
}

// recover returns what survives of another disk's file or folder.
func (d *Disk) recover(old *inode, survives func() bool) *inode {
	if old.children == nil {
		return d.recoverFile(old, survives)
	}
	children := maps.Clone(old.syncedChildren)
	keptAll := true
	for _, name := range slices.Sorted(maps.Keys(old.children)) {
		if survives() {
			children[name] = old.children[name]
		} else {
			keptAll = false
		}
	}
	// Removals survive only together with all additions, so a rename never loses its file.
	if keptAll && survives() {
		children = maps.Clone(old.children)
	}
	for _, name := range slices.Sorted(maps.Keys(children)) {
		children[name] = d.recover(children[name], survives)
	}
	return &inode{children: children, syncedChildren: maps.Clone(children), links: 1}
}

func (d *Disk) recoverFile(old *inode, survives func() bool) *inode {
	data := slices.Clone(old.synced)
	for from := old.dirtyFrom / blockSize * blockSize; from < old.dirtyTo; from += blockSize {
		if survives() {
			data = put(data, old.data[from:min(from+blockSize, len(old.data))], from)
		}
	}
	d.used += old.allocated
	return &inode{data: data, synced: slices.Clone(data), links: 1, allocated: old.allocated}
}
