package dedup

import (
	"errors"
	"testing"

	"github.com/leveret/leveret/persist/record"
)

// failingFar does not hear the first so many outcomes.
type failingFar struct{ failures, keys int }

func (f *failingFar) Ask([][]byte) (Standing, func(Outcome) error, error) {
	return Standing{Floor: 1, Next: 1, Size: 10}, func(o Outcome) error {
		f.failures--
		if f.failures >= 0 {
			return errors.New("no leader")
		}
		f.keys += len(o.Keys)
		return nil
	}, nil
}

func TestAFarCheckStoresItsKeysOrSaysThatTheyAreLost(t *testing.T) {
	for failures, stored := range []int{1, 1, 0} {
		far := &failingFar{failures: failures}
		c := NewFarCheck(far, 1)
		key := c.Add(Key('S', []byte("a")), record.Never)
		if err := c.Read(); err != nil {
			t.Fatal(err)
		}
		key.Claim(0, true)
		key.Keep(true)
		c.End(nil)
		if far.keys != stored || key.Lost() != (stored == 0) {
			t.Errorf("after %d failures %d keys are stored, and lost is %t", failures, far.keys, key.Lost())
		}
	}
}
