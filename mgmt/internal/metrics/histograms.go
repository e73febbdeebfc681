package metrics

import "github.com/prometheus/client_golang/prometheus"

// histograms is a prometheus.Collector of those that the node keeps itself.
type histograms Node

func (h histograms) Describe(to chan<- *prometheus.Desc) {} // unchecked: the node may not be running yet

func (h histograms) Collect(to chan<- prometheus.Metric) {
	sizes := h.Hub.Sizes()
	to <- histogram(prometheus.NewDesc("rabbitmq_message_size_bytes", "The bodies that clients published.", nil, prometheus.Labels{"protocol": protocol}),
		sizes.Counts[:], float64(sizes.Bytes), func(i int) float64 { return float64(sizes.Bounds()[i]) })
	syncs := h.Store.SyncTimes()
	to <- histogram(prometheus.NewDesc(ownPrefix+"sync_duration_seconds", "Time to write and sync a commit, for which confirms wait.", nil, nil),
		syncs.Counts, syncs.Total.Seconds(), func(i int) float64 { return syncs.Bounds[i].Seconds() })
}

// histogram takes each bucket's own count. The last bucket has no bound.
func histogram(desc *prometheus.Desc, counts []uint64, total float64, bound func(int) float64) prometheus.Metric {
	upTo := map[float64]uint64{}
	for i := range len(counts) - 1 {
		upTo[bound(i)] = sum(counts[:i+1])
	}
	return prometheus.MustNewConstHistogram(desc, sum(counts), total, upTo)
}

func sum(counts []uint64) (total uint64) {
	for _, n := range counts {
		total += n
	}
	return total
}
