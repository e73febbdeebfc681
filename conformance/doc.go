// Package conformance tests a broker from outside, over its sockets. It holds
// only tests, and nothing imports it.
//
// By default the tests build cmd/leveret and run it on free ports:
//
//	go test ./conformance
//
// With -cluster they run three, and use one that leads no durable queue.
//
// With AMQP_URL they use that broker instead, which is how a case is shown to
// describe RabbitMQ before Leveret is held to it:
//
//	AMQP_URL=amqp://guest:guest@127.0.0.1:5672/ \
//	AMQP_HTTP_URL=http://guest:guest@127.0.0.1:15672 go test ./conformance
//
// The policy cases need AMQP_HTTP_URL and are skipped without it. Cases that
// start, stop or kill a node are skipped under AMQP_URL. RabbitMQ needs its
// management, consistent hash, random exchange and sharding plugins.
//
// Every case passes on RabbitMQ 4.2 unless it calls differs, which gives the
// reason and skips it there. So a search for "differs(" lists where Leveret
// departs from RabbitMQ on purpose.
//
// TestParity sends the same HTTP requests to Leveret and to a RabbitMQ with the
// shovel and federation management plugins, and is skipped without one:
//
//	REFERENCE_AMQP_URL=amqp://guest:guest@127.0.0.1:5672/ \
//	REFERENCE_HTTP_URL=http://guest:guest@127.0.0.1:15672 go test -run Parity ./conformance
//
// Most cases go through amqp091-go (client_test.go). What that library cannot
// send or show goes through a raw-frame client (raw_test.go), which shares no
// code with the broker's codec, so that a mistake cannot cancel itself out.
package conformance
