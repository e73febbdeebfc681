package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/leveret/leveret/session"
)

var sizesDesc = prometheus.NewDesc("rabbitmq_message_size_bytes", "The bodies that clients published.", []string{"protocol"}, nil)

func messageSizes(hub *session.Hub) prometheus.CollectorFunc {
	return func(to chan<- prometheus.Metric) {
		for _, traffic := range hub.Traffic() {
			count, bytes, upTo := traffic.Sizes()
			to <- prometheus.MustNewConstHistogram(sizesDesc, count, bytes, upTo, traffic.Protocol)
		}
	}
}
