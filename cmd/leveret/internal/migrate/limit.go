package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/vhost/setting"
)

// A queue with a delivery limit drops a message that comes back from its last
// delivery, as it does when a run is killed. AMQP shows a message's count only
// by delivering it, so no care on this side can rule that out. Instead a run
// lifts the limit while it reads the queue, by a policy at the source that is a
// copy of the queue's own in all else. A killed run leaves that policy behind,
// which loses nothing, and the next run removes it.
//
// No policy lifts a limit that an argument or an operator policy sets. Such a
// queue is read only if a dead-letter queue would catch the message.

// liftedLimit stands for none, as RabbitMQ 3 refuses a negative limit.
const liftedLimit = math.MaxInt32

const limitAdvice = "give it a dead-letter exchange that leads every key to a queue, which a policy can, or let its consumers at the source empty it; " +
	"or --even-with-delivery-limit moves it as it is"

// lift is the state of a queue's lifting policy.
type lift struct {
	// exists says that the source may have the policy, and inForce that this run has seen it apply.
	exists, inForce bool
	// strays says that a lost connection, of this run or an earlier one, may still
	// hold messages. The limit stays lifted until the source has them back.
	strays bool
	// neededAt is when the queue was last about to be read.
	neededAt time.Time
}

func (m *migration) liftPolicyName(q place) string { return m.noteName(q.VHost, q.Name) }

// limitHoldsBack reports whether a kill could lose one of the queue's messages, whatever a run does.
func (m *migration) limitHoldsBack(q *queueInfo) bool {
	return q.limitFixedBy() != "" && !m.mayReadUnlifted(q)
}

func (m *migration) mayReadUnlifted(q *queueInfo) bool {
	return m.EvenWithDeliveryLimit || m.source.caught[q.place]
}

// guardAgainstLimit returns nil once the queue's messages may be taken.
func (v *mover) guardAgainstLimit(j *job) error {
	if !j.needsLift() {
		return nil
	}
	j.lift.neededAt = time.Now()
	err := v.liftLimit(j)
	j.lift.inForce = err == nil
	if err == nil || j.deliveryLimit() == none || v.mayReadUnlifted(&j.queueInfo) {
		return nil
	}
	return fmt.Errorf("a kill could lose a message at its delivery limit, which cannot be lifted (%w): %s", err, limitAdvice)
}

func (v *mover) liftLimit(j *job) error {
	if by := j.limitFixedBy(); by != "" {
		return fmt.Errorf("an %s sets it", by)
	}
	v.policyMu.Lock()
	defer v.policyMu.Unlock()
	name := v.liftPolicyName(j.place)
	before, err := v.askAbout(j.place)
	if err != nil {
		return err
	}
	if before.Policy == name && j.lift.inForce {
		return nil
	}
	policy, err := v.liftPolicy(j.place, before.Policy)
	if err != nil {
		return err
	}
	j.lift.exists = true // also if only the answer is lost
	if err := v.From.Put(remote.API("policies", j.VHost, name), policy); err != nil {
		return err
	}
	after, err := v.askAbout(j.place)
	if err != nil {
		return err
	}
	if after.Policy != name {
		return errors.New("the source does not apply the policy that would")
	}
	return nil
}

// liftPolicy returns a copy of the policy that is applied to the queue, which outranks all others.
func (m *migration) liftPolicy(q place, applied string) (map[string]any, error) {
	var all []listedPolicy
	if err := m.From.Get(remote.API("policies", q.VHost), &all); err != nil {
		return nil, err
	}
	definition := settings{}
	var priority int64
	for _, p := range all {
		if p.Name == applied {
			definition = p.Definition
		}
		if !strings.HasPrefix(p.Name, notePrefix) {
			priority = max(priority, int64(p.Priority)+1)
		}
	}
	definition[setting.DeliveryLimit] = json.RawMessage(strconv.Itoa(liftedLimit))
	return map[string]any{
		"pattern":    "^" + regexp.QuoteMeta(q.Name) + "$",
		"apply-to":   "queues",
		"priority":   priority,
		"definition": definition,
	}, nil
}

// askAbout returns what a queue says now, where a job has only the last listing.
func (m *migration) askAbout(q place) (queueAnswer, error) {
	var answer queueAnswer
	err := m.From.Get(askingQueues(remote.API("queues", q.VHost, q.Name)), &answer)
	if err != nil || answer.Messages != nil {
		return answer, err
	}
	// RabbitMQ 3.10 asks the queues only for a list.
	var answers []queueAnswer
	if err := m.From.Get(askingQueues(remote.API("queues", q.VHost)), &answers); err != nil {
		return answer, err
	}
	for _, a := range answers {
		if a.place == q && a.Messages != nil {
			return a, nil
		}
	}
	return answer, errors.New("the queue does not answer")
}

// restoreLimit removes the lifting policy if that is safe. The summary names one that stays.
func (w *worker) restoreLimit(ctx context.Context, j *job) {
	if !j.lift.exists || j.lift.strays && !w.holdsNothingOut(ctx, j) {
		return
	}
	w.policyMu.Lock()
	defer w.policyMu.Unlock()
	err := w.From.Delete(remote.API("policies", j.VHost, w.liftPolicyName(j.place)))
	j.lift = lift{exists: err != nil && !remote.IsMissing(err)}
}

// holdsNothingOut reports whether the queue has no unacknowledged messages. RabbitMQ's
// count of those lags, but it counts whoever holds a quorum queue's messages as a consumer.
func (w *worker) holdsNothingOut(ctx context.Context, j *job) bool {
	_, consumers, err := w.look(ctx, j)
	if err != nil || consumers > 0 {
		return false
	}
	if j.gone {
		return true
	}
	now, err := w.askAbout(j.place)
	return err == nil && now.Unacked == 0
}

// restoreLimits ends a run, also one that was interrupted.
func (v *mover) restoreLimits(ctx context.Context, workers []*worker) {
	ctx = context.WithoutCancel(ctx)
	v.eachJob(ctx, workers, func(w *worker, j *job) { w.restoreLimit(ctx, j) })
}

// printLiftedLimits names the lifting policies that are still at the source, whichever run has set them.
func (v *mover) printLiftedLimits() {
	var all []listedPolicy
	_ = v.From.Get(remote.API("policies"), &all) // the summary has said so if the source does not answer
	for _, p := range all {
		if strings.HasPrefix(p.Name, notePrefix) {
			v.out.line("Policy %s still lifts the delivery limit of %s at the source. "+
				"A run for that queue removes it once no client holds messages there, or clear it yourself.", p.place, p.Pattern)
		}
	}
}
