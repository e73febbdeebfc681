package export

import (
	"fmt"
	"strings"
	"testing"
)

func BenchmarkImportBindings(b *testing.B) {
	var entries []string
	for i := range 100_000 {
		entries = append(entries, fmt.Sprintf(`{"vhost":"/","source":"amq.topic","destination":"q","destination_type":"queue","routing_key":"a.b.%d"}`, i))
	}
	text := `{"queues":[{"vhost":"/","name":"q"}],"bindings":[` + strings.Join(entries, ",") + "]}"
	b.ReportAllocs()
	for b.Loop() {
		startNode(b).load(text)
	}
}
