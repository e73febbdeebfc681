package broker

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/message/verbatim"
)

// importOf returns a request with a transient message of each size, whose keys count them.
func importOf(sizes ...int) string {
	var body []byte
	for i, size := range sizes {
		head := verbatim.Head{Exchange: []byte("origin"), RoutingKey: fmt.Append(nil, i), Properties: []byte{0, 0}, BodySize: uint64(size)}
		body = append(head.Append(body), make([]byte, size)...)
	}
	return string(body)
}

func wantImported(t *testing.T, ch *amqp091.Channel, sizes ...int) {
	t.Helper()
	for i := 0; ; i++ {
		d, ok, err := ch.Get("orders", true)
		if noError(t, err); !ok && i == len(sizes) {
			return
		} else if !ok || i == len(sizes) || len(d.Body) != sizes[i] || d.Exchange != "origin" || d.RoutingKey != fmt.Sprint(i) {
			t.Fatalf("message %d (there: %t) has %d bytes and the key %q; want the sizes %v", i, ok, len(d.Body), d.RoutingKey, sizes)
		}
	}
}

const importPath = "/api/queues/%2F/orders/import"

func TestImportedMessagesSurviveAPowerCut(t *testing.T) {
	files := vfs.NewCrashableMem()
	before, err := startMemNode(files, 0)
	noError(t, err)
	_, ch := before.dial(t)
	_, err = ch.QueueDeclare("orders", true, false, false, false, nil)
	noError(t, err)
	answer, err := http.Post("http://guest:guest@"+before.HTTPAddr().String()+importPath, "", strings.NewReader(importOf(10, 2<<20, 0)))
	noError(t, err)
	image := files.CrashClone(vfs.CrashCloneCfg{})
	noError(t, answer.Body.Close())
	noError(t, before.shutDown())

	after, err := startMemNode(image, 0)
	noError(t, err)
	defer func() { noError(t, after.shutDown()) }()
	_, ch = after.dial(t)
	wantImported(t, ch, 10, 2<<20, 0)
}

func TestImportThroughAnyMemberStopsAtTheFirstRefusal(t *testing.T) {
	n1, n2, n3 := startThreeMembers(t)
	ch := n1.fill("orders", 0, amqp091.Table{"x-max-length-bytes": 3 << 20, "x-message-deduplication": true})
	for _, n := range []*diskNode{n1, n2, n3} {
		n.wantAPI("POST", importPath, importOf(10, 2<<20, 700_000, 100_000, 900_000, 1, 1), `"taken":4,`, `"full":true`, `"messages":4,`)
		wantImported(t, ch, 10, 2<<20, 700_000, 100_000)
	}
}

func TestBadImportKeepsWhatCameBefore(t *testing.T) {
	n := startDiskNode(t, Config{Seed: seedOf("admin"), MaxMessageSize: 4 << 20})
	ch := n.fill("orders", 0, nil)
	withProperties := func(properties string) string {
		return string((&verbatim.Head{Properties: []byte(properties)}).Append(nil))
	}
	for refusal, bad := range map[string]string{
		"larger than configured max size": importOf(5<<20, 1),
		"unexpected EOF":                  importOf(2 << 20)[:1<<20],
		"message properties":              withProperties("\x80\x00\x05ab"),
		"invalid expiration":              withProperties("\x01\x00\x04soon"),
		"the properties claim":            `{"payload":"this is JSON"}`,
	} {
		n.wantAPI("POST", importPath, importOf(7)+bad, `"taken":1,`, refusal)
		wantImported(t, ch, 7)
	}
	_, err := ch.QueueDeclare("private", false, false, true, false, nil)
	noError(t, err)
	n.wantAPI("POST", "/api/queues/%2F/private/import", importOf(1), "400", "exclusive")

	n.wantCtl(true, "", "set_vm_memory_high_watermark", "absolute", "1")
	n.awaitText("503", func() string { return n.askAs(adminLogin, "POST", importPath, "") })
}
