package relay

import (
	"errors"
	"slices"

	"github.com/leveret/leveret/queue/dedup"
)

// A deduplicating exchange keeps its keys in a nameless queue, which has a leader
// like any other. Publishers on all nodes take turns at those keys: one looks its
// keys up, routes the messages that are no repeats, and then records their keys.

// CheckKeys has them looked up at the leader.
func (p *proxy) CheckKeys() *dedup.Check { return dedup.NewFarCheck(p, p.id) }

// Ask implements dedup.Far.
func (p *proxy) Ask(keys [][]byte) (dedup.Standing, func(dedup.Outcome) error, error) {
	lookUp := &lookUpKeysOp{keys: keys}
	a, err := p.submit(lookUp).wait()
	if err == nil && a.Standing == nil {
		err = errors.New("the leader gave no answer about the keys")
	}
	if err != nil {
		return dedup.Standing{}, func(dedup.Outcome) error { return nil }, err
	}
	record := func(outcome dedup.Outcome) error {
		_, err := p.submit(&recordKeysOp{lookUp: lookUp.number, outcome: outcome}).wait()
		return err
	}
	return *a.Standing, record, nil
}

// turn is a lookUpKeysOp at the leader. The functions below run in tasks.
type turn struct {
	caller
	keys [][]byte
}

func (l *leader) awaitTurn(to caller, keys [][]byte) {
	l.turns = append(l.turns, turn{caller: to, keys: keys})
	if len(l.turns) == 1 {
		l.beginTurn()
	}
}

// beginTurn answers the first in line.
func (l *leader) beginTurn() {
	first := l.turns[0]
	standing := l.local.Filter().Stand(first.keys)
	hasRepeats := slices.ContainsFunc(standing.Numbers, func(number uint64) bool { return number != 0 })
	reply := first.event(answer{Standing: &standing})
	l.mu.Lock()
	defer l.mu.Unlock()
	if hasRepeats {
		// A repeat is confirmed on this answer, so the key that it repeats must be committed first.
		l.sendAfterCommit(first.origin, reply)
	} else {
		l.send(first.origin, reply)
	}
}

func (l *leader) endTurn(o *origin, lookUp uint64) {
	l.dropTurns(func(t turn) bool { return t.origin == o && t.number == lookUp })
}

// endAllTurns is for a node whose attachment has ended.
func (l *leader) endAllTurns(o *origin) {
	l.dropTurns(func(t turn) bool { return t.origin == o })
}

func (l *leader) dropTurns(isChosen func(turn) bool) {
	endsCurrent := len(l.turns) > 0 && isChosen(l.turns[0])
	l.turns = slices.DeleteFunc(l.turns, isChosen)
	if endsCurrent && len(l.turns) > 0 {
		l.beginTurn()
	}
}
