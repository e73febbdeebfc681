package vhost

import (
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/leveret/leveret/amqp"
)

// An unbind must find the key under which the first release stored the binding.
func TestBindingIDIsTheHashOfItsFields(t *testing.T) {
	b := Binding{Source: "x", Destination: "q", Key: "k", Arguments: amqp.Table{{Name: "b", Value: true}, {Name: "a"}}}
	fields := "\x00S\x00\x00\x00\x01x" + "\x00S\x00\x00\x00\x01q" + "\x00t\x00" + "\x00S\x00\x00\x00\x01k" +
		"\x00F\x00\x00\x00\x07" + "\x01aV" + "\x01bt\x01"
	if got, want := b.id(), sha256.Sum256([]byte(fields)); got != want {
		t.Errorf("the id is %x, want %x", got, want)
	}
}

func TestBindingSetTellsApartIDsThatStartAlike(t *testing.T) {
	x := new(exchangeNode)
	x.exchange = x
	first := &binding{key: "first", from: x, to: &x.destination}
	second := &binding{key: "second", from: x, to: &x.destination}
	alike := first.id()
	alike[len(alike)-1]++

	var s bindingSet
	s.add(first.id(), first)
	if s.find(alike) != nil {
		t.Error("a binding was found by another's id")
	}
	s.add(alike, second)
	if all := slices.Collect(s.all); s.find(first.id()) != first || s.find(alike) != second || len(all) != 2 || s.len() != 2 {
		t.Errorf("the set has %v, want both", all)
	}
	s.remove(first.id(), first)
	if s.find(first.id()) != nil || s.find(alike) != second {
		t.Error("removing the first did not leave just the second")
	}
	s.remove(alike, second)
	if s.len() != 0 {
		t.Errorf("%d are left", s.len())
	}
}
