// Package migrate moves a running RabbitMQ's definitions and messages into
// Leveret. The source forgets a message only once the target has it safe, and
// what a run has done is noted at the target, so any run may be cut short.
//
// A run surveys the source, plans the import and reports on both. It then makes
// passes over the queues. In each pass a worker attempts a queue's job, and moves
// its messages in rounds. A census of the source decides the exit status.
package migrate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// Options describe a run. Without Apply it changes nothing.
type Options struct {
	From, To *remote.Node
	// FromAMQP overrides the address that the source's listeners give.
	FromAMQP string
	// FromTLS is for an AMQP listener that has TLS. Nil trusts the system's certificates.
	FromTLS *tls.Config

	Apply, Follow bool
	// VHost and Queues, unless they are empty, choose whose messages move.
	VHost  string
	Queues *regexp.Regexp

	// Each of these waives a check that would hold something back.
	SkipUnsupported, Reimport, EvenWithConsumers, EvenWithDeliveryLimit, AllowShorterTTL, AllowRehash bool
	// EvenWithLoss imports policies although they remove what the target has.
	EvenWithLoss bool
	// RestartTTL counts each TTL from the move, and TrustTimestamps from the time that the publisher gave.
	RestartTTL, TrustTimestamps bool

	// Parallel is how many queues move at once, each on a connection.
	Parallel int
	// RescueDir holds each message that is on its last delivery, until the target has it.
	RescueDir string
	// Patience is how long the target may be away, and how long a queue whose
	// consumers have left the source waits for them to appear at the target.
	Patience time.Duration

	Out io.Writer
	// Width is that of the terminal, or 0 if Out is none.
	Width   int
	Verbose bool

	// tick takes the place of rabbitTick in tests.
	tick time.Duration
}

// ErrIncomplete ends a run that has said what is still at the source.
var ErrIncomplete = errors.New("messages or consumers are still at the source")

// migration is one run.
type migration struct {
	Options
	out    *printer
	source *survey
	// refused holds the target's reasons, by entry.
	refused map[entryID]string
}

// Run reports, and with Apply migrates. When ctx ends it finishes what is in flight.
func Run(ctx context.Context, o Options) error {
	o.Parallel = cmp.Or(o.Parallel, 8)
	o.Patience = cmp.Or(o.Patience, time.Minute)
	source, err := takeSurvey(ctx, &o)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	m := &migration{Options: o, out: &printer{to: o.Out, width: o.Width}, source: source, refused: map[entryID]string{}}
	if source.NoStatistics && source.amqpFault == nil {
		m.lookAtQueues(ctx)
	}
	target, err := m.meetTarget()
	if err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	p, err := m.plan(source.definitions, m.Reimport)
	if err != nil {
		return err
	}
	m.report(target, p).print(m.out, m.Verbose)
	switch {
	case m.Apply:
		return m.apply(ctx, p)
	case m.isBlocked(p):
		m.out.line("Nothing was changed. To migrate without what the target refuses, add --apply --skip-unsupported.")
	default:
		m.out.line("Nothing was changed. To migrate, add --apply.")
	}
	return m.out.err
}

// isBlocked is true only of a first run: a later one follows a run that went on without those definitions.
func (m *migration) isBlocked(p *plan) bool {
	return len(p.refused) > 0 && p.earlier == 0 && !m.SkipUnsupported
}

func (m *migration) apply(ctx context.Context, p *plan) error {
	switch {
	case m.isBlocked(p):
		return errors.New("nothing was changed, as the target refuses some definitions; change them at the source, or add --skip-unsupported")
	case m.source.amqpFault != nil:
		return fmt.Errorf("nothing was changed, as no message could move: %w", m.source.amqpFault)
	case ctx.Err() != nil:
		return errors.New("interrupted before anything was changed")
	}
	if err := m.checkRescueDir(); err != nil {
		return fmt.Errorf("nothing was changed, as --rescue-dir must be a folder that can be written to: %w", err)
	}
	if err := m.importDefinitions(p); err != nil {
		return err
	}
	err := m.moveMessages(ctx)
	return errors.Join(err, m.out.err)
}

// digest names something in few and safe characters.
func digest(parts ...string) [sha256.Size]byte { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

// notePrefix starts the name of all that a migration leaves: global parameters at the target, policies at the source, and folders.
const notePrefix = "leveret-migration-"

// noteName is that of the source as a whole, or of one of its queues.
func (m *migration) noteName(about ...string) string {
	sum := digest(append([]string{m.source.id}, about...)...)
	return fmt.Sprintf("%s%x", notePrefix, sum[:10])
}

// globalParameter leaves into alone if there is none.
func globalParameter(n *remote.Node, name string, into any) error {
	err := n.Get(remote.API("global-parameters", name), &struct{ Value any }{into})
	if remote.IsMissing(err) {
		return nil
	}
	return err
}

func putGlobalParameter(n *remote.Node, name string, value any) error {
	return n.Put(remote.API("global-parameters", name), map[string]any{"name": name, "value": value})
}
