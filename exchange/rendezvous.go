package exchange

import (
	"math"
	"math/bits"

	"github.com/cespare/xxhash/v2"
)

// Both hash exchanges use weighted rendezvous hashing. For each message every
// candidate draws an exponentially distributed distance from the message's hash
// and its own name, and the least distance/weight wins. So shares follow the
// weights, and a candidate that comes or goes changes no contest between others.
//
// The arithmetic here decides which queue a key belongs to, and so must never
// change. It uses integers only: math.Log and fused multiply-add round
// differently from one platform to another.

type candidate[D comparable] struct {
	seed, weight uint64
	name         string
	destination  D
}

func newCandidate[D comparable](name string, weight uint64, destination D) candidate[D] {
	return candidate[D]{seed: xxhash.Sum64String(name), weight: weight, name: name, destination: destination}
}

// appendWinner appends the destination that hash belongs to, if there is any.
func appendWinner[D comparable](out []D, candidates bag[candidate[D]], hash uint64) []D {
	if len(candidates) == 0 {
		return out
	}
	hash = mix(hash) // or a key equal to a name would cancel its seed, and always win
	best := &candidates[0].item
	least := distance(mix(hash ^ best.seed))
	for i := 1; i < len(candidates); i++ {
		c := &candidates[i].item
		draw := mix(hash ^ c.seed)
		// Most candidates lose even on a lower bound, which needs no logarithm.
		if productLess(least, c.weight, draw>>wholeBits, best.weight) {
			continue
		}
		d := distance(draw)
		if productLess(least, c.weight, d, best.weight) {
			continue
		}
		if productLess(d, best.weight, least, c.weight) || c.name < best.name {
			best = c
			least = d
		}
	}
	return append(out, best.destination)
}

// productLess reports whether a*b < c*d, without overflow.
func productLess(a, b, c, d uint64) bool {
	leftHigh, leftLow := bits.Mul64(a, b)
	rightHigh, rightLow := bits.Mul64(c, d)
	_, borrow := bits.Sub64(leftLow, rightLow, 0)
	_, borrow = bits.Sub64(leftHigh, rightHigh, borrow)
	return borrow != 0
}

const (
	// wholeBits is how many bits of a distance stand before the binary point.
	wholeBits = 6
	ln2       = 0xb17217f7d1cf79ab >> wholeBits
	one       = math.MaxUint64 // as near as a 64-bit fraction gets
)

var seriesCoefficients = [...]uint64{one / 8, one / 7, one / 6, one / 5, one / 4, one / 3, one / 2}

// distance returns -ln(1 - draw/2^64) in fixed point, to within 0.1%. It is
// never less than draw>>wholeBits.
func distance(draw uint64) uint64 {
	// With 1 - draw/2^64 = (1-t) / 2^halvings, t is below a half, where the
	// series t + t²/2 + t³/3 + ... converges quickly.
	rest := ^draw | 1
	halvings := uint64(bits.LeadingZeros64(rest))
	t := ^(rest << halvings)
	var tail uint64
	for _, coefficient := range &seriesCoefficients {
		tail, _ = bits.Mul64(t, coefficient+tail)
	}
	tail, _ = bits.Mul64(t, tail)
	return halvings*ln2 + (t+tail)>>wholeBits
}

// mix is the finalizer of SplitMix64: every bit of x affects every bit of the result.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
