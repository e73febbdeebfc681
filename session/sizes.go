package session

import "sync/atomic"

// The sizes of published bodies are counted for a whole batch, and then shared. A
// prometheus.Histogram would cost each message several atomic operations, which
// is a sixteenth of all that a small one costs.

// sizeBounds are those of RabbitMQ's histogram. The bucket after them has no bound.
var sizeBounds = [...]uint64{100, 1e3, 1e4, 1e5, 1e6, 1e7, 5e7, 1e8}

type batchSizes struct {
	counts [len(sizeBounds) + 1]uint64
	bytes  uint64
}

func (s *batchSizes) add(size uint64) {
	bucket := 0
	for bucket < len(sizeBounds) && size > sizeBounds[bucket] {
		bucket++
	}
	s.counts[bucket]++
	s.bytes += size
}

type sharedSizes struct {
	counts [len(sizeBounds) + 1]atomic.Uint64
	bytes  atomic.Uint64
}

func (s *sharedSizes) add(batch *batchSizes) {
	for i, n := range batch.counts {
		if n > 0 {
			s.counts[i].Add(n)
		}
	}
	s.bytes.Add(batch.bytes)
}

// Sizes returns the histogram of the bodies that were published, as Prometheus takes it.
func (t *Traffic) Sizes() (count uint64, bytes float64, upTo map[float64]uint64) {
	upTo = map[float64]uint64{}
	for i, bound := range sizeBounds {
		count += t.sizes.counts[i].Load()
		upTo[float64(bound)] = count
	}
	count += t.sizes.counts[len(sizeBounds)].Load()
	return count, float64(t.sizes.bytes.Load()), upTo
}
