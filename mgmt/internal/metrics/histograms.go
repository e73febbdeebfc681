package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/leveret/leveret/session"
)

var sizesDesc = prometheus.NewDesc("rabbitmq_message_size_bytes", "The bodies that clients published.", nil, prometheus.Labels{"protocol": protocol})

// messageSizes shows counts that the hub adds to once for each batch. A
// prometheus.Histogram would cost each message several atomic operations.
func messageSizes(hub *session.Hub) prometheus.CollectorFunc {
	return func(to chan<- prometheus.Metric) {
		sizes := hub.Sizes()
		var count uint64
		upTo := map[float64]uint64{}
		for i, bound := range sizes.Bounds() {
			count += sizes.Counts[i]
			upTo[float64(bound)] = count
		}
		count += sizes.Counts[len(upTo)]
		to <- prometheus.MustNewConstHistogram(sizesDesc, count, float64(sizes.Bytes), upTo)
	}
}
