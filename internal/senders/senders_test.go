package senders

import (
	"strconv"
	"sync"
	"testing"
)

func crowd(size int) []*Sender {
	all := make([]*Sender, size)
	for i := range all {
		all[i] = &Sender{Name: strconv.Itoa(i)}
	}
	return all
}

func TestALateLargeSenderBeatsACrowd(t *testing.T) {
	var top Top
	large, small := &Sender{Name: "large"}, crowd(100)
	for i := range 3000 {
		if top.Note(small[i%len(small)], 1, 0); i >= 1000 && i%3 == 0 {
			top.Note(large, 1, 0)
		}
	}
	if shares := top.Shares(0); len(shares) != maxPlaces || shares[0].Name != "large" || shares[0].Messages < 600 || shares[0].Messages > 666 {
		t.Errorf("the large one sent 666, and the shares are %v", shares)
	}
}

func TestOldTrafficFades(t *testing.T) {
	var top Top
	batchJob, shop := &Sender{Name: "batch job"}, &Sender{Name: "shop"}
	top.Note(batchJob, 100_000, 0)
	for now := range int64(600) {
		top.Note(shop, 1, now)
	}
	if shares := top.Shares(600); shares[0].Name != "shop" || shares[0].Messages != 600 || shares[0].Last != 599 || shares[1].Messages != 100_000 {
		t.Errorf("the shares are %v", shares)
	}
}

func TestAFewSendersAreCountedExactly(t *testing.T) {
	var top Top
	var running sync.WaitGroup
	for _, s := range crowd(maxPlaces) {
		running.Go(func() {
			for now := range int64(1000) {
				top.Note(s, 2, now)
			}
		})
	}
	running.Wait()
	var total int64
	for _, share := range top.Shares(1000) {
		total += share.Messages
	}
	if total != maxPlaces*2000 {
		t.Errorf("the shares are %v", top.Shares(1000))
	}
}

func TestNotingAllocatesNothingOnceThePlacesAreMade(t *testing.T) {
	var top Top
	all := crowd(3 * maxPlaces)
	if n := testing.AllocsPerRun(10, func() {
		for i, s := range all {
			top.Note(s, 1, int64(i))
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkNote(b *testing.B) {
	var top Top
	from := new(Sender)
	for b.Loop() {
		top.Note(from, 1, 0)
	}
}
