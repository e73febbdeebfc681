package exchange

import "slices"

// A bag is an unordered collection that is quick to scan and removes any item
// in constant time, by moving the last one into its place.
type bag[T any] []slot[T]

type slot[T any] struct {
	item T
	// at is the slot's position. It is shared with the item's owner.
	at *int
}

// add returns the item's position, which stays current until it is removed.
func (b *bag[T]) add(item T) *int {
	at := new(len(*b))
	*b = append(*b, slot[T]{item, at})
	return at
}

func (b *bag[T]) remove(at *int) {
	s := *b
	last := len(s) - 1
	s[*at] = s[last]
	*s[last].at = *at
	s[last] = slot[T]{}
	switch {
	case last == 0:
		*b = nil
	case last < cap(s)/4:
		*b = slices.Clone(s[:last])
	default:
		*b = s[:last]
	}
}

func (b bag[T]) appendTo(out []T) []T {
	for i := range b {
		out = append(out, b[i].item)
	}
	return out
}

// A lazyMap holds memory only while it holds entries, which a plain map, once
// grown, does for good.
type lazyMap[K comparable, V any] map[K]V

func (m *lazyMap[K, V]) set(key K, v V) {
	if *m == nil {
		*m = lazyMap[K, V]{}
	}
	(*m)[key] = v
}

func (m *lazyMap[K, V]) remove(key K) {
	delete(*m, key)
	if len(*m) == 0 {
		*m = nil
	}
}

// An index is a bag for each key in use.
type index[K comparable, T any] struct {
	bags lazyMap[K, bag[T]]
}

func (x *index[K, T]) add(key K, item T) *int {
	b := x.bags[key]
	at := b.add(item)
	x.bags.set(key, b)
	return at
}

func (x *index[K, T]) remove(key K, at *int) {
	b := x.bags[key]
	b.remove(at)
	if len(b) == 0 {
		x.bags.remove(key)
	} else {
		x.bags[key] = b
	}
}
