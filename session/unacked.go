package session

import (
	"cmp"
	"slices"

	"github.com/leveret/leveret/queue"
)

// unacked is a delivery that its client has yet to settle.
type unacked struct {
	tag      uint64
	handle   queue.Handle
	consumer *Consumer // nil in a hole that a settled delivery left
	since    int64     // Unix milliseconds
}

func (u unacked) durable() bool { return u.consumer.queue.Durable() }

// unackedList holds deliveries in order of tag. One that is settled leaves a
// hole, and the holes are closed when they outnumber the rest.
type unackedList struct {
	all   []unacked
	start int // all before it are holes
	live  int
}

func (l *unackedList) add(u unacked) {
	if len(l.all) == cap(l.all) && l.live <= len(l.all)/2 {
		l.compact()
	}
	l.all = append(l.all, u)
	l.live++
}

func (l *unackedList) compact() {
	l.all = slices.DeleteFunc(l.all, func(u unacked) bool { return u.consumer == nil })
	l.start = 0
}

// take moves the delivery with the given tag to out, and with multiple all
// before it too. It reports whether there is one.
func (l *unackedList) take(tag uint64, multiple bool, out []unacked) ([]unacked, bool) {
	if tag == 0 && multiple {
		return l.takeAll(out), true
	}
	last := l.start // most clients settle in order
	found := l.live > 0 && l.all[last].tag == tag
	if !found {
		last, found = slices.BinarySearchFunc(l.all, tag, func(u unacked, tag uint64) int { return cmp.Compare(u.tag, tag) })
	}
	if !found || l.all[last].consumer == nil {
		return out, false
	}
	first := last
	if multiple {
		first = l.start
	}
	return l.takeRange(first, last+1, out), true
}

func (l *unackedList) takeAll(out []unacked) []unacked { return l.takeRange(l.start, len(l.all), out) }

func (l *unackedList) takeRange(from, to int, out []unacked) []unacked {
	for i := from; i < to; i++ {
		if u := &l.all[i]; u.consumer != nil {
			out = append(out, *u)
			*u = unacked{tag: u.tag}
			l.live--
		}
	}
	for l.start < len(l.all) && l.all[l.start].consumer == nil {
		l.start++
	}
	if l.live == 0 {
		l.all = l.all[:0]
		l.start = 0
		if cap(l.all) > maxKeptUnacked {
			l.all = nil
		}
	} else if cap(l.all) > maxKeptUnacked && l.live < cap(l.all)/sparseUnacked {
		l.compact()
		l.all = slices.Clone(l.all)
	}
	return out
}

// maxKeptUnacked is the largest empty list that is kept for the next deliveries.
const maxKeptUnacked = 2048

// A larger list shrinks once it has this many places for each delivery.
const sparseUnacked = 16

// restore puts back what take took.
func (l *unackedList) restore(taken []unacked) {
	if len(taken) > 0 {
		l.compact()
		l.all = append(l.all, taken...)
		l.live = len(l.all)
		slices.SortFunc(l.all, func(a, b unacked) int { return cmp.Compare(a.tag, b.tag) })
	}
}
