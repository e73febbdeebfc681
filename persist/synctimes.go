package persist

import "github.com/prometheus/client_golang/prometheus"

func newSyncTimes() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "leveret_sync_duration_seconds",
		Help: "Time to write and sync a commit, for which confirms wait.",
		// They span a battery-backed cache and a disk in trouble.
		Buckets: []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10},
	})
}

// SyncTimes is how long the synced commits have taken since the store was opened.
func (s *Store) SyncTimes() prometheus.Histogram { return s.syncs }
