package exchange

import "slices"

// A bag is an unordered collection that is quick to scan and removes any item
// in constant time, by moving the last one into its place.
type bag[T any] []slot[T]

type slot[T any] struct {
	item T
	at   *position
}

// position is where a bag has an item. It lies in the item's owner, so it costs no allocation.
type position int32

// add keeps at current until the item is removed.
func (b *bag[T]) add(item T, at *position) {
	*at = position(len(*b))
	*b = append(*b, slot[T]{item, at})
}

func (b *bag[T]) remove(at *position) {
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

// A smallBag is a bag that allocates nothing for one item. An item must not be the zero value.
type smallBag[T comparable] struct {
	first T
	rest  *bag[T] // nil while it is empty
}

// asFirst is the position of a smallBag's first item.
const asFirst position = -1

func (b *smallBag[T]) add(item T, at *position) {
	var none T
	if b.first == none {
		b.first = item
		*at = asFirst
		return
	}
	if b.rest == nil {
		b.rest = new(bag[T])
	}
	b.rest.add(item, at)
}

func (b *smallBag[T]) remove(at *position) {
	if *at == asFirst {
		var none T
		b.first = none
		return
	}
	b.rest.remove(at)
	if len(*b.rest) == 0 {
		b.rest = nil
	}
}

func (b *smallBag[T]) isEmpty() bool { return *b == smallBag[T]{} }

func (b *smallBag[T]) appendTo(out []T) []T {
	var none T
	if b.first != none {
		out = append(out, b.first)
	}
	if b.rest != nil {
		out = b.rest.appendTo(out)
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

func (x *index[K, T]) add(key K, item T, at *position) {
	b := x.bags[key]
	b.add(item, at)
	x.bags.set(key, b)
}

func (x *index[K, T]) remove(key K, at *position) {
	b := x.bags[key]
	b.remove(at)
	if len(b) == 0 {
		x.bags.remove(key)
	} else {
		x.bags[key] = b
	}
}
