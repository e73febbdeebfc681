package crashtest

import (
	"errors"
	"fmt"
	"net/http"

	amqp "github.com/rabbitmq/amqp091-go"
)

var moving = Row{
	Name: "moving messages", Delicate: true,
	queues:  []queue{{name: "moved", alsoLeaves: []string{"moved"}, elsewhere: []string{"aside"}, roams: true, keepsAll: true, repeatsInCluster: true}},
	clients: []session{(*worker).move},
}

var replaying = Row{
	Name: "replaying dead letters", Delicate: true,
	queues:  []queue{{name: "replayed", elsewhere: []string{"replayed.dead"}, replayed: true, roams: true, keepsAll: true, repeatsInCluster: true}},
	clients: []session{consume("replayed"), (*worker).replay},
}

var deleting = Row{
	Name: "deleting chosen messages", Delicate: true,
	queues:  []queue{{name: "weeded", alsoLeaves: []string{"deleted"}}},
	clients: []session{(*worker).deleteChosen},
}

// repair returns how many messages it has done.
func (w *worker) repair(path string, order object) (int, error) {
	var result struct {
		State, Reason string
		Done          int
	}
	w.delicate()
	if _, err := w.Ask(http.MethodPost, "queues/%2F/"+path, order, &result); err != nil {
		return 0, err
	}
	if result.State != "done" {
		return 0, fmt.Errorf("the repair %s is %s: %s", path, result.State, result.Reason)
	}
	return result.Done, nil
}

func (w *worker) move() error {
	from, to := "moved", "aside"
	if w.oneIn(2) {
		from, to = to, from
	}
	_, err := w.repair(from+"/messages/move", object{"all": true, "limit": 10, "to": object{"queue": to}})
	return err
}

func (w *worker) replay() error {
	_, err := w.repair("replayed.dead/replay", object{"limit": 10})
	return err
}

// deleteChosen takes a message of its own out from among the others.
func (w *worker) deleteChosen() error {
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	mark := w.uniqueName("weed")
	r := direct("weeded")
	r.headers = amqp.Table{"mark": mark}
	entries, confirm, err := w.publish(r, unknown)
	if err != nil {
		return err
	}
	if err := errors.Join(w.awaitConfirms([][]*entry{entries}, []*amqp.DeferredConfirmation{confirm}), w.pause()); err != nil {
		return err
	}
	return w.request(func() { entries[0].mayBeGone = true }, func() error {
		done, err := w.repair("weeded/messages/delete", object{"match": object{"header": "mark=" + mark}})
		if err == nil && done != 1 {
			err = fmt.Errorf("%d messages were deleted, want 1", done)
		}
		return err
	}, func() { forget(entries) })
}
