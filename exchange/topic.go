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

// A node is 48 bytes if D is a pointer, and a table may have millions.
type node[D comparable] struct {
	words      lazyMap[string, *node[D]]
	star, hash *node[D]
	// destinations belongs to the patterns that end here.
	destinations smallBag[D]
	// sinceHash has the words from the nearest '#' above down to here. It is nil if there is no such '#'.
	sinceHash *trail
}

// A trail is a part of a pattern, last word first.
type trail struct {
	word   string
	before *trail
}

// splitPattern returns its words, in buffer if they fit.
func splitPattern(pattern string, buffer []string) []string {
	if pattern == "" { // which has no words, rather than one empty word
		return nil
	}
	for word := range strings.SplitSeq(pattern, ".") {
		buffer = append(buffer, word)
	}
	return buffer
}

const usualWords = 8

func (t *topic[D]) bind(at *position, pattern string, _ amqp.Table, _ string, destination D) error {
	n := &t.root
	isBelowHash := false
	for _, word := range splitPattern(pattern, make([]string, 0, usualWords)) {
		child := n.child(word)
		if child == nil {
			child = new(node[D])
			if isBelowHash && word != "#" {
				child.sinceHash = &trail{word: word, before: n.sinceHash}
			}
			n.setChild(word, child)
		}
		n = child
		isBelowHash = isBelowHash || word == "#"
	}
	n.destinations.add(destination, at)
	return nil
}

func (t *topic[D]) unbind(at *position, pattern string, _ D) {
	t.root.remove(at, splitPattern(pattern, make([]string, 0, usualWords)))
}

// remove follows the words down to a binding, and drops the nodes that no pattern needs any more.
func (n *node[D]) remove(at *position, words []string) {
	if len(words) == 0 {
		n.destinations.remove(at)
		return
	}
	child := n.child(words[0])
	child.remove(at, words[1:])
	if child.destinations.isEmpty() && child.isLeaf() {
		n.setChild(words[0], nil)
	}
}

// child returns the node for word below n, or nil.
func (n *node[D]) child(word string) *node[D] {
	switch word {
	case "*":
		return n.star
	case "#":
		return n.hash
	}
	return n.words[word]
}

// setChild takes nil to remove one.
func (n *node[D]) setChild(word string, child *node[D]) {
	switch {
	case word == "*":
		n.star = child
	case word == "#":
		n.hash = child
	case child == nil:
		n.words.remove(word)
	default:
		n.words.set(word, child)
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
	for t := n.sinceHash; t != nil; t = t.before {
		start := wordBefore(key, at)
		if t.word != "*" && t.word != string(key[start:at-1]) {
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
	var t topic[bool]
	_ = t.bind(new(position), pattern, nil, "", true) // every pattern is taken
	return len(t.match(&Message{Keys: [][]byte{[]byte(key)}}, nil)) > 0
}
