package exchange

import (
	"bytes"
	"strings"

	"github.com/leveret/leveret/amqp"
)

// topic matches dotted keys against a trie of patterns, one node a word.
//
// Trying every way to share a key among several '#' would take exponential
// time. But whatever a '#' can match from a later word it can match from an
// earlier one, so the walk enters each '#' node once, at the earliest word
// that leads there. No node is then visited twice at the same word.
type topic[D comparable] struct {
	root node[D]
}

type node[D comparable] struct {
	words      lazyMap[string, *node[D]]
	star, hash *node[D]
	// destinations belongs to the patterns that end here.
	destinations bag[D]
	parent       *node[D]
	word         string
}

func (t *topic[D]) bind(pattern string, _ amqp.Table, _ string, destination D) (func(), error) {
	n := &t.root
	if pattern != "" { // which has no words, rather than one empty word
		for word := range strings.SplitSeq(pattern, ".") {
			n = n.child(word)
		}
	}
	at := n.destinations.add(destination)
	return func() {
		n.destinations.remove(at)
		n.prune()
	}, nil
}

// child returns the node for word below n, adding it if need be.
func (n *node[D]) child(word string) *node[D] {
	switch word {
	case "*":
		if n.star == nil {
			n.star = &node[D]{parent: n, word: "*"}
		}
		return n.star
	case "#":
		if n.hash == nil {
			n.hash = &node[D]{parent: n, word: "#"}
		}
		return n.hash
	}
	c := n.words[word]
	if c == nil {
		c = &node[D]{parent: n, word: word}
		n.words.set(word, c)
	}
	return c
}

// prune removes n and its ancestors for as long as no pattern needs them.
func (n *node[D]) prune() {
	for ; n.parent != nil && len(n.destinations) == 0 && n.isLeaf(); n = n.parent {
		switch n {
		case n.parent.star:
			n.parent.star = nil
		case n.parent.hash:
			n.parent.hash = nil
		default:
			n.parent.words.remove(n.word)
		}
	}
}

func (n *node[D]) isLeaf() bool {
	return n.words == nil && n.star == nil && n.hash == nil
}

func (t *topic[D]) match(m *Message, out []D) []D {
	for _, key := range m.Keys {
		at := 0
		if len(key) == 0 {
			at = 1 // no words
		}
		out = t.root.walk(key, at, 0, out)
	}
	return out
}

// walk matches the patterns at and below n against the words of key from
// offset at, which is len(key)+1 once none is left. slack is the number of
// words that the nearest '#' above n has taken.
func (n *node[D]) walk(key []byte, at, slack int, out []D) []D {
	for n != nil {
		if n.hash != nil && !n.reachedEarlier(key, at, slack) {
			out = n.hash.walkHash(key, at, out)
		}
		if at > len(key) {
			return n.destinations.appendTo(out)
		}
		end := wordEnd(key, at)
		if n.star != nil {
			out = n.star.walk(key, end+1, slack, out)
		}
		if n.words == nil {
			break
		}
		n = n.words[string(key[at:end])]
		at = end + 1
	}
	return out
}

// walkHash lets the '#' at n take no word, then one, and so on to the last,
// where the patterns that end at n match.
func (n *node[D]) walkHash(key []byte, at int, out []D) []D {
	if n.isLeaf() {
		return n.destinations.appendTo(out)
	}
	for slack := 0; ; slack++ {
		out = n.walk(key, at, slack, out)
		if at > len(key) {
			return out
		}
		at = wordEnd(key, at) + 1
	}
}

// reachedEarlier reports whether the walk also got to n when the nearest '#'
// above it took fewer words. Looking back in the key saves keeping a set of
// visited nodes, and since each look stops at the previous visit, all of them
// together pass over the key once.
func (n *node[D]) reachedEarlier(key []byte, at, slack int) bool {
	for range slack {
		at = wordBefore(key, at)
		if n.fitsBefore(key, at) {
			return true
		}
	}
	return false
}

// fitsBefore reports whether the words of key just before offset at match the
// pattern from the nearest '#' down to n.
func (n *node[D]) fitsBefore(key []byte, at int) bool {
	for ; n.word != "#"; n = n.parent {
		start := wordBefore(key, at)
		if n.word != "*" && n.word != string(key[start:at-1]) {
			return false
		}
		at = start
	}
	return true
}

// wordEnd loops by hand because words are too short to repay bytes.IndexByte.
func wordEnd(key []byte, at int) int {
	for at < len(key) && key[at] != '.' {
		at++
	}
	return at
}

// wordBefore returns the offset of the word before the one at offset at.
func wordBefore(key []byte, at int) int {
	return bytes.LastIndexByte(key[:at-1], '.') + 1
}

func (*topic[D]) keysDecide() bool { return true }

// TopicMatches reports whether a topic exchange matches a key with a binding's pattern.
func TopicMatches(pattern, key string) bool {
	var t topic[struct{}]
	_, _ = t.bind(pattern, nil, "", struct{}{}) // every pattern is taken
	return len(t.match(&Message{Keys: [][]byte{[]byte(key)}}, nil)) > 0
}
