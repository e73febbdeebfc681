package migrate

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

const patience = 30 * time.Second

// TestMain runs more tests at once than there are cores, as they mostly wait for a source that is silent.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", strconv.Itoa(max(6, runtime.GOMAXPROCS(0)))) // m.Run parses the command line over this
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// node is a broker, and the vhost in which a test works.
type node struct {
	t          *testing.T
	http, amqp *url.URL
	api        *remote.Node
	vhost, dir string
	ch         *amqp091.Channel
}

func newNode(t *testing.T, httpURL, amqpURL string) *node {
	n := &node{t: t}
	var err1, err2 error
	n.http, err1 = url.Parse(httpURL)
	n.amqp, err2 = url.Parse(amqpURL)
	must(t, cmp.Or(err1, err2))
	n.api = at(t, httpURL)
	return n
}

func at(t *testing.T, address string) *remote.Node {
	n, err := remote.At(address, "", patience)
	must(t, err)
	t.Cleanup(n.Close)
	return n
}

func startLeveret(t *testing.T, c broker.Config) *node {
	c.DataDir, c.AMQPListen, c.HTTPListen, c.MetricsListen = t.TempDir(), "127.0.0.1:0", "127.0.0.1:0", broker.None
	b, err := broker.Start(c)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	n := newNode(t, "http://guest:guest@"+b.HTTPAddr().String(), "amqp://guest:guest@"+b.AMQPAddr().String())
	n.dir, n.api = c.DataDir, remote.Local(c.DataDir, patience)
	return n
}

func reference(t *testing.T) *node {
	httpAddress, amqpAddress := os.Getenv("LEVERET_REFERENCE_HTTP"), os.Getenv("LEVERET_REFERENCE_AMQP")
	if httpAddress == "" || amqpAddress == "" {
		t.Skip("this needs a RabbitMQ: run make interop")
	}
	return newNode(t, "http://guest:guest@"+httpAddress, "amqp://guest:guest@"+amqpAddress)
}

// pair is a source with a fresh vhost, and an empty target.
type pair struct {
	t        *testing.T
	from, to *node
	Options
}

func newPair(t *testing.T, from *node, target broker.Config) *pair {
	to := startLeveret(t, target)
	from.vhost = "migrate/" + rand.Text()
	to.vhost = from.vhost
	from.put(nil, "vhosts", from.vhost)
	t.Cleanup(func() { _ = from.api.Delete(remote.API("vhosts", from.vhost)) }) // only the reference outlasts the test
	from.permit("guest", from.vhost, ".*")
	return &pair{t, from, to, Options{
		From: at(t, from.http.String()), To: to.api, Apply: true, VHost: from.vhost, RescueDir: t.TempDir(), Verbose: true,
		SkipUnsupported: from.dir == "", // the reference has other tests' definitions
	}}
}

func twoLeverets(t *testing.T) *pair {
	return newPair(t, startLeveret(t, broker.Config{}), broker.Config{})
}

// output may be read while it is written.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

var errAny = errors.New("any error but ErrIncomplete")

// run checks the error, and that the output, with its spaces squeezed, says each phrase.
func (p *pair) run(want error, phrases ...string) string {
	p.t.Helper()
	o, out := p.Options, new(output)
	o.Out = out
	err := Run(p.t.Context(), o)
	text := fmt.Sprintln(out, err)
	if other := err != nil && !errors.Is(err, ErrIncomplete); !errors.Is(err, want) && (!other || !errors.Is(want, errAny)) {
		p.t.Fatalf("the run ended with %v, want %v:\n%s", err, want, text)
	}
	wantPhrases(p.t, text, phrases...)
	return text
}

func wantPhrases(t *testing.T, text string, phrases ...string) {
	t.Helper()
	squeezed := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		if !strings.Contains(squeezed, phrase) {
			t.Fatalf("the output lacks %q:\n%s", phrase, text)
		}
	}
}

// start runs in the background, until stop.
func (p *pair) start() (out *output, stop func() error) {
	ctx, cancel := context.WithCancel(p.t.Context())
	o, out, ended := p.Options, new(output), make(chan error, 1)
	o.Out = out
	go func() { ended <- Run(ctx, o) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	p.t.Cleanup(func() { _ = stop() })
	return out, stop
}

// prepareTarget imports the definitions, and moves nothing.
func (p *pair) prepareTarget() {
	p.t.Helper()
	only := *p
	only.Queues = matchNothing
	only.run(nil, "Moved 0 messages")
}

type object = map[string]any

func (n *node) put(body object, path ...string) {
	n.t.Helper()
	if body == nil {
		body = object{}
	}
	must(n.t, n.api.Put(remote.API(path...), body))
}

func (n *node) text(path ...string) string {
	n.t.Helper()
	var text strings.Builder
	must(n.t, n.api.Copy(http.MethodGet, remote.API(path...), nil, &text))
	return text.String()
}

func (n *node) permit(user, vhost, pattern string) {
	n.put(object{"configure": pattern, "write": pattern, "read": pattern}, "permissions", vhost, user)
}

func (n *node) edit(queue string, arguments object) {
	n.t.Helper()
	must(n.t, n.api.Do(http.MethodPatch, remote.API("queues", n.vhost, queue), object{"arguments": arguments}, nil))
}

func (n *node) dial(login *url.Userinfo, vhost string) *amqp091.Channel {
	n.t.Helper()
	conn, err := amqp091.DialConfig((&url.URL{Scheme: "amqp", User: login, Host: n.amqp.Host}).String(), amqp091.Config{Vhost: vhost})
	must(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(n.t, err)
	must(n.t, ch.Confirm(false))
	return ch
}

func (n *node) channel() *amqp091.Channel {
	n.t.Helper()
	if n.ch == nil {
		n.ch = n.dial(n.amqp.User, n.vhost)
	}
	return n.ch
}

func (n *node) declare(queue string, arguments amqp091.Table) {
	n.t.Helper()
	_, err := n.channel().QueueDeclare(queue, true, false, false, false, arguments)
	must(n.t, err)
}

func (n *node) publish(exchange, key string, messages ...amqp091.Publishing) {
	n.t.Helper()
	var confirms []*amqp091.DeferredConfirmation
	for _, m := range messages {
		confirm, err := n.channel().PublishWithDeferredConfirm(exchange, key, false, false, m)
		must(n.t, err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			n.t.Fatal("a publish was not confirmed")
		}
	}
}

// numbered returns messages whose bodies count from first up to end.
func numbered(first, end int) (all []amqp091.Publishing) {
	for i := first; i < end; i++ {
		all = append(all, amqp091.Publishing{Body: fmt.Appendf(nil, "%05d", i)})
	}
	return all
}

func (n *node) fill(queue string, arguments amqp091.Table, messages int) {
	n.t.Helper()
	n.declare(queue, arguments)
	n.publish("", queue, numbered(0, messages)...)
}

func (n *node) look(queue string) amqp091.Queue {
	n.t.Helper()
	q, err := n.channel().QueueDeclarePassive(queue, true, false, false, false, nil)
	must(n.t, err)
	return q
}

func (n *node) awaitReady(queue string, want int) {
	n.t.Helper()
	await(n.t, fmt.Sprintf("%s has %d messages", queue, want), func() bool { return n.look(queue).Messages == want })
}

// take consumes all that a queue has, or reads all of a stream.
func (n *node) take(queue string) (all []amqp091.Delivery) {
	n.t.Helper()
	ch, ready := n.channel(), n.look(queue).Messages
	var arguments amqp091.Table
	if strings.Contains(n.text("queues", n.vhost, queue), `"type":"stream"`) {
		arguments = amqp091.Table{offsetHeader: "first"}
	}
	must(n.t, ch.Qos(1000, 0, false))
	deliveries, err := ch.Consume(queue, "test", false, false, false, false, arguments)
	must(n.t, err)
	for len(all) < ready {
		select {
		case d := <-deliveries:
			must(n.t, d.Ack(false))
			all = append(all, d)
		case <-time.After(patience):
			n.t.Fatalf("%s delivered %d of %d messages", queue, len(all), ready)
		}
	}
	must(n.t, ch.Cancel("test", false))
	return all
}

func (n *node) takeNumbers(queue string) (all []int) {
	n.t.Helper()
	for _, d := range n.take(queue) {
		i, err := strconv.Atoi(string(d.Body))
		must(n.t, err)
		all = append(all, i)
	}
	return all
}

func span(first, end int) (all []int) {
	for i := first; i < end; i++ {
		all = append(all, i)
	}
	return all
}

func (n *node) wantNumbers(queue string, first, end int) {
	n.t.Helper()
	if got := n.takeNumbers(queue); !slices.Equal(got, span(first, end)) {
		n.t.Fatalf("%s has %d messages, want %d up to %d in order: %.500s", queue, len(got), first, end, fmt.Sprint(got))
	}
}

// wire carries a run's connections, and cuts them all for good once a budget of bytes has passed.
type wire struct {
	t *testing.T

	mu         sync.Mutex
	budget     int
	onCut      func()
	open       map[net.Conn]bool
	opened     int
	cutAlready bool
}

// to returns the address that leads to another.
func (w *wire) to(address string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(w.t, err)
	w.t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", address)
			if err != nil {
				_ = near.Close()
				continue
			}
			w.mu.Lock()
			w.open[near], w.open[far], w.opened = true, true, w.opened+1
			w.mu.Unlock()
			go w.carry(near, far)
			go w.carry(far, near)
		}
	}()
	return l.Addr().String()
}

func newWire(t *testing.T, budget int, onCut func()) *wire {
	return &wire{t: t, budget: budget, onCut: onCut, open: map[net.Conn]bool{}}
}

func (w *wire) carry(from, to net.Conn) {
	_, _ = io.Copy(writerFunc(func(p []byte) (int, error) {
		allowed := w.allow(len(p))
		n, err := to.Write(p[:allowed])
		if allowed < len(p) {
			w.cut()
		}
		return n, err
	}), from)
	_, _ = from.Close(), to.Close()
}

func (w *wire) allow(size int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	size = min(size, w.budget)
	w.budget -= size
	return size
}

func (w *wire) cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.cutAlready {
		w.cutAlready = true
		w.onCut()
	}
	for c := range w.open {
		_ = c.Close()
	}
	clear(w.open)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
