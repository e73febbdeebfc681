package amqp

import "testing"

// A hotStep is something the broker does for each message. Its run reports
// whether the result was right, which also keeps the compiler from dropping it.
type hotStep struct {
	name string
	run  func() bool
}

func hotSteps() []hotStep {
	var (
		exchange, key = []byte("orders"), []byte("orders.eu.created")
		frame         = AppendMethod(nil, 1, &BasicPublish{Exchange: string(exchange), RoutingKey: string(key)})
		publish       = frame[frameHeaderSize : len(frame)-1]
		ack           = wire("003c 0050" + tagWire + "01")
		header        = wire("003c 0000 0000000000000400 1000 02")
		headers       = RawTable(Table{{"trace", "4bf92f3577b34da6"}, {"CC", []any{"a", "b"}}, {"meta", oneField}, {"try", int32(3)}}.Append(nil))
		usual         = Properties{Present: HasContentType | HasHeaders | HasDeliveryMode, ContentType: []byte("application/json"), Headers: headers, DeliveryMode: 2}
		usualWire     = usual.Append(nil)
		body          = make([]byte, 1024)
		confirm       = &BasicAck{DeliveryTag: tag}
		count         = int64(1000)
		out           = make([]byte, 0, 4096)
	)
	return []hotStep{
		{"ParseFrame", func() bool { _, size, _ := ParseFrame(frame, FrameMinSize); return size == len(frame) }},
		{"ParseFrame/incomplete", func() bool { _, size, _ := ParseFrame(frame[:9], FrameMinSize); return size == len(frame) }},
		{"ParsePublish", func() bool { p, _ := ParsePublish(publish); return len(p.RoutingKey) == len(key) }},
		{"ParseAck", func() bool { got, _, _ := ParseAck(ack); return got == tag }},
		{"ParseContentHeader", func() bool { size, _, _ := ParseContentHeader(header); return size == 1024 }},
		{"Properties.Parse/bare", func() bool { var p Properties; return p.Parse(header[contentHeaderSize:]) == nil }},
		{"Properties.Parse/headers", func() bool { var p Properties; return p.Parse(usualWire) == nil }},
		{"Properties.Append", func() bool { return len(usual.Append(out)) == len(usualWire) }},
		{"AppendDeliver", func() bool { return len(AppendDeliver(out, 1, "consumer-1", tag, false, exchange, key)) > 0 }},
		{"AppendContentHeader", func() bool { return len(AppendContentHeader(out, 1, 1024, usualWire)) > 0 }},
		{"AppendBody", func() bool { return len(AppendBody(out, 1, body, FrameMinSize)) == len(body)+FrameOverhead }},
		{"AppendMethod/ack", func() bool { return len(AppendMethod(out, 1, confirm)) == len(ack)+FrameOverhead }},
		{"AppendField", func() bool { count++; return len(AppendField(out, "x-delivery-count", count)) > 0 }},
		{"RawTable.AppendWithout", func() bool { return len(headers.AppendWithout(out, "CC", "BCC")) < len(headers) }},
		{"RawTable.Get", func() bool { v, _ := headers.Get("try"); n, _ := v.Integer(); return n == 3 }},
		{"RawTable.All", func() bool { return countElements(headers) == 2 }},
	}
}

func countElements(t RawTable) (n int) {
	for _, v := range t.All() {
		for range v.Elements() {
			n++
		}
	}
	return n
}

func TestHotPathDoesNotAllocate(t *testing.T) {
	for _, step := range hotSteps() {
		if !step.run() {
			t.Errorf("%s gave a wrong result", step.name)
		}
		if n := testing.AllocsPerRun(100, func() { step.run() }); n != 0 {
			t.Errorf("%s makes %v allocations", step.name, n)
		}
	}
}

func BenchmarkHotPath(b *testing.B) {
	for _, step := range hotSteps() {
		b.Run(step.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				step.run()
			}
		})
	}
}

func BenchmarkDecodeMethod(b *testing.B) {
	payload := payloadOf(b, AppendMethod(nil, 1, &QueueDeclare{Queue: "orders", Arguments: Table{{"x-queue-type", "quorum"}}}))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := DecodeMethod(payload); err != nil {
			b.Fatal(err)
		}
	}
}
