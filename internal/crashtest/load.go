package crashtest

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Mix sizes one life's load. Once its large bodies are used up, all are small.
type Mix struct {
	Seed  uint64
	Blobs int // bodies over 1 MiB
	Bulk  int // bodies of about 100 kB for the purged queue, which is not purged until they are sent
}

// Load is a set of clients at work.
type Load struct {
	*Ledger
	address string
	mix     Mix // the ledger's lock guards it
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
}

// worker is one client. It does one session after another, each on a new channel.
type worker struct {
	*Load
	rand   *rand.Rand
	client *client
	ch     *amqp.Channel
	stream int
}

// errHangUp ends a session by dropping its connection.
var errHangUp = errors.New("hanging up")

// Start begins a life. The clients work until the cut, and an error that one
// meets before it is a fault of the broker.
func (l *Ledger) Start(address string, mix Mix) *Load {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.life, l.cut = l.life+1, false
	load := &Load{Ledger: l, address: address, mix: mix}
	load.ctx, load.cancel = context.WithCancel(context.Background())
	consume := func(name string) func(*worker) error {
		return func(w *worker) error { return w.consume(l.queues[name]) }
	}
	read := func(name string) func(*worker) error {
		return func(w *worker) error { return w.read(l.queues[name]) }
	}
	for i, session := range []func(*worker) error{
		(*worker).publishConfirmed, (*worker).publishConfirmed, (*worker).transact, (*worker).churn, (*worker).purge,
		(*worker).consumeNoAck, consume("work"), consume("work"), consume("shared"), consume("priority"), consume("limited"),
		consume("delayed"), consume("relayed"), consume("retried"), consume("screened"),
		(*worker).resend, (*worker).resend, read("log"), read("window"),
	} {
		w := &worker{Load: load, rand: rand.New(rand.NewPCG(mix.Seed, uint64(i)))}
		// A busy client's syncs would cover for one that another's request lacks.
		if i > 0 && mix.Bulk == 0 && w.oneIn(4) {
			continue
		}
		load.workers.Go(func() {
			err := w.run(session)
			_ = l.note(func() { l.fault("client %d failed before the cut: %w", i, err) })
		})
	}
	return load
}

// Stop cuts the ledger if that is yet to do, drops the clients and returns
// what they saw the broker do wrong.
func (l *Load) Stop() error {
	l.Cut()
	l.cancel()
	l.workers.Wait()
	return errors.Join(l.faults...)
}

func (w *worker) run(session func(*worker) error) (err error) {
	for err == nil || errors.Is(err, errHangUp) {
		if w.client, err = dial(w.ctx, w.address); err != nil {
			return err
		}
		for err == nil {
			if w.ch, err = w.client.Channel(); err == nil {
				err = w.note(func() { w.streams++; w.stream = w.streams })
			}
			if err == nil {
				err = session(w)
			}
		}
		w.client.drop()
	}
	return err
}

func (w *worker) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

// close ends a session in good order. Unlike the client's Close, it fails if
// the channel was closed already, so that nil means a close-ok.
func (w *worker) close() error {
	closed := w.ch.NotifyClose(make(chan *amqp.Error, 1))
	if w.ch.IsClosed() {
		return amqp.ErrClosed
	}
	if err := w.ch.Close(); err != nil {
		return err
	}
	if reason := <-closed; reason != nil {
		return reason
	}
	return nil
}
