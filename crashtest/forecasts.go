package crashtest

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	amqp "github.com/rabbitmq/amqp091-go"
)

// forecasting shortens a queue by an act that it previews first. Each session has
// a queue and a dead-letter target of its own, whose messages the ledger only counts.
var forecasting = Row{
	Name: "previews of edits, policies, imports and take-backs", Delicate: true,
	clients: []session{(*worker).actAsForecast},
	check:   (*audit).checkTrials,
}

// trial is a queue and its dead-letter target, under one act.
type trial struct {
	name string
	sent int
	// mayDestroy is what the preview has allowed to go. The ledger's lock guards it.
	mayDestroy int
}

func (t *trial) target() string { return t.name + ".dead" }

func (t *trial) path() string { return "queues/%2F/" + t.name }

// forecast is the loss that a preview names.
type forecast struct {
	Destroyed int
	AtMost    bool `json:"at_most"`
}

// act is a request, and what its preview said.
type act struct {
	forecast
	do func() error
}

func (w *worker) actAsForecast() error {
	t := &trial{name: w.uniqueName("forecast"), sent: 6 + w.rand.IntN(10)}
	if err := w.beginTrial(t); err != nil {
		return err
	}
	preview := oneOf(w.rand, (*worker).previewEdit, (*worker).previewPolicy, (*worker).previewImport, (*worker).previewTakeBack)
	a, err := preview(w, t)
	if err != nil {
		return err
	}
	allow := func() {
		t.mayDestroy = a.Destroyed
		if !w.vouches() {
			t.mayDestroy = t.sent // a node that is cut off goes by old counts
		}
	}
	w.delicate()
	err = w.request(allow, a.do, func() {})
	if hasStatus(err, http.StatusConflict) {
		// Another row has changed an operator policy since the dry run.
		a.forecast = forecast{}
		err = w.note(allow)
	}
	if err != nil {
		return err
	}
	if err := w.awaitForecast(t, a.forecast); err != nil {
		return err
	}
	return w.endTrial(t)
}

// beginTrial enters a trial in the ledger once all of its messages are confirmed.
func (w *worker) beginTrial(t *trial) error {
	limits := oneOf(w.rand, amqp.Table{}, amqp.Table{"x-max-length": 2}, amqp.Table{"x-max-length": 2, "x-overflow": "reject-publish"})
	deadLetters := amqp.Table{"x-dead-letter-exchange": oneOf(w.rand, "", "", "absent"), "x-dead-letter-routing-key": t.target()}
	if err := errors.Join(w.queue(t.target(), limits), w.queue(t.name, deadLetters), w.ch.Confirm(false)); err != nil {
		return err
	}
	if err := w.sendTo(t.name, t.sent); err != nil {
		return err
	}
	return w.note(func() { w.trials[t] = true })
}

func (w *worker) sendTo(queue string, count int) error {
	var confirms []*amqp.DeferredConfirmation
	for range count {
		confirm, err := w.ch.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
		if err != nil {
			return err
		}
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if acked, err := confirm.WaitContext(w.ctx); !acked {
			return errors.Join(errNotConfirmed, err)
		}
	}
	return nil
}

func (w *worker) endTrial(t *trial) error {
	if err := errors.Join(w.pause(), w.note(func() { delete(w.trials, t) })); err != nil {
		return err
	}
	return errors.Join(w.remove(t.path()), w.remove(t.path()+".dead"), w.remove("policies/%2F/"+t.name))
}

// previewed asks for the preview of a request, which is at its path.
func (w *worker) previewed(method, path string, body object) (act, error) {
	var preview struct{ Loss forecast }
	_, err := w.Ask(http.MethodPost, path+"/preview", body, &preview)
	return act{preview.Loss, func() error { return w.Do(method, path, body) }}, err
}

func (w *worker) previewEdit(t *trial) (act, error) {
	return w.previewed(http.MethodPatch, t.path(), object{"arguments": object{"x-max-length": w.rand.IntN(t.sent)}})
}

// previewPolicy may shorten the target too.
func (w *worker) previewPolicy(t *trial) (act, error) {
	pattern := "^" + t.name + oneOf(w.rand, "$", `(\.dead)?$`)
	return w.previewed(http.MethodPut, "policies/%2F/"+t.name, object{"pattern": pattern, "definition": object{"max-length": w.rand.IntN(t.sent)}})
}

// previewImport has a file in which a policy that would empty the queue is outranked by the next.
func (w *worker) previewImport(t *trial) (act, error) {
	policy := func(name string, priority, most int) object {
		return object{"name": name, "pattern": "^" + t.name + "$", "priority": priority, "definition": object{"max-length": most}}
	}
	file := object{"policies": []object{policy(t.name+".outranked", 0, 0), policy(t.name, 1, w.rand.IntN(t.sent))}}
	var shown struct {
		Fingerprint string
		Effects     []struct{ Loss forecast } `json:"policy_effects"`
	}
	if _, err := w.Ask(http.MethodPost, "definitions/%2F?dry_run=true", file, &shown); err != nil {
		return act{}, err
	}
	do := func() error {
		if err := w.Do(http.MethodPost, "definitions/%2F?expect="+shown.Fingerprint, file); err != nil {
			return err
		}
		return w.remove("policies/%2F/" + t.name + ".outranked")
	}
	return act{shown.Effects[0].Loss, do}, nil
}

// previewTakeBack holds some messages while the queue gets a limit that leaves them no room.
func (w *worker) previewTakeBack(t *trial) (act, error) {
	const held = 4
	if err := w.ch.Qos(held, 0, false); err != nil {
		return act{}, err
	}
	deliveries, err := w.ch.Consume(t.name, t.name, false, false, false, false, nil)
	if err != nil {
		return act{}, err
	}
	for range held {
		select {
		case <-deliveries:
		case <-w.ctx.Done():
			return act{}, w.ctx.Err()
		}
	}
	// From here on, a lost connection gives them back too.
	err = w.request(func() { t.mayDestroy = held }, func() error {
		return w.Do(http.MethodPatch, t.path(), object{"arguments": object{"x-max-length": t.sent - held}})
	}, func() {})
	if err != nil {
		return act{}, err
	}
	var details struct {
		Consumers []struct {
			Channel struct{ Name string } `json:"channel_details"`
		} `json:"consumer_details"`
	}
	if _, err := w.Ask(http.MethodGet, t.path(), nil, &details); err != nil || len(details.Consumers) != 1 {
		return act{}, errors.Join(err, fmt.Errorf("%s does not list its consumer", t.name))
	}
	channel := url.PathEscape(details.Consumers[0].Channel.Name)
	a, err := w.previewed(http.MethodPost, "channels/"+channel+"/consumers/"+t.name+"/take-back", object{"then": "cancel"})
	a.AtMost = false // no other consumer can take them first
	return a, err
}

// readyIn counts the ready messages of both queues of a trial.
func (c *client) readyIn(t *trial) (int, error) {
	inQueue, err := c.count(t.name)
	if err != nil {
		return 0, err
	}
	inTarget, err := c.count(t.target())
	return inQueue + inTarget, err
}

// awaitForecast wants the act to have destroyed just what its preview said.
func (w *worker) awaitForecast(t *trial, f forecast) error {
	var left int
	done, err := Await(func() (done bool, err error) {
		var disturbed bool
		if err := w.note(func() { disturbed = !w.undisturbed() }); err != nil || disturbed {
			return false, errors.Join(err, errHangUp) // the trial stays for the audit
		}
		left, err = w.readyIn(t)
		return left == t.sent-f.Destroyed || f.AtMost && left > t.sent-f.Destroyed, err
	})
	if err == nil && !done {
		return fmt.Errorf("%d of the %d messages of %s are left, after a preview of %+v", left, t.sent, t.name, f)
	}
	return err
}

// checkTrials looks at those that a fault has cut short. Dead letters may still be on their way.
func (a *audit) checkTrials() error {
	for t := range a.trials {
		var left int
		enough, err := Await(func() (done bool, err error) {
			left, err = a.readyIn(t)
			return left >= t.sent-t.mayDestroy, err
		})
		if err != nil {
			return err
		}
		if !enough {
			a.fault("%w: %d of the %d messages of %s are left, and its preview let %d go", ErrLost, left, t.sent, t.name, t.mayDestroy)
		}
	}
	return nil
}
