package crashtest

import (
	"fmt"
	"net/http"
	"slices"
)

// books reads what each queue says has left it, during the work and before the audit.
var books = Row{
	Name: "the books", always: true,
	clients: []session{(*worker).readBooks},
	prepare: (*audit).readBooks,
}

// parking has consumers fail at a message until it is past the default limit, and an operator replay it.
var parking = Row{
	Name: "parked messages",
	queues: []queue{{
		name: "poisoned", arguments: object{"x-queue-type": "quorum"},
		keepsAll: true, roams: true, repeatsInCluster: true, alsoLeaves: []string{"moved"},
	}},
	clients: []session{(*worker).failAtMessage, (*worker).replayParked},
	prepare: (*audit).replayParked,
}

type queueBooks struct {
	Name        string
	Unexplained int `json:"messages_unexplained"`
	Left        []struct {
		Reason     string
		DeadLetter string `json:"dead_letter"`
		Count      int
	} `json:"messages_left"`
}

func (c *client) askBooks() (all []queueBooks, err error) {
	_, err = c.Ask(http.MethodGet, "queues/%2F?columns=name,messages_left,messages_unexplained", nil, &all)
	return all, err
}

func (w *worker) readBooks() error {
	all, err := w.askBooks()
	if err != nil {
		return err
	}
	if err := w.note(func() { w.checkBooks(all) }); err != nil {
		return err
	}
	return w.pause()
}

func (a *audit) readBooks() error {
	all, err := a.askBooks()
	a.checkBooks(all)
	return err
}

// checkBooks needs the ledger's lock, unless it is in an audit.
func (l *Ledger) checkBooks(all []queueBooks) {
	for _, counted := range all {
		if counted.Unexplained != 0 {
			l.fault("what came into %s is %d more than what left it or is there", counted.Name, counted.Unexplained)
		}
		q := l.queues[counted.Name]
		for _, exit := range counted.Left {
			if q != nil && !q.chooses(exit.Reason, exit.DeadLetter) {
				l.fault("%d messages have left %s as %s, dead letter %s, which its row did not choose", exit.Count, q.name, exit.Reason, exit.DeadLetter)
			}
		}
	}
}

// chooses reports whether the queue's row allows a way out.
func (q *queue) chooses(reason, deadLetter string) bool {
	switch {
	case reason == "acknowledged" || reason == "sent_without_ack":
		return true
	case reason == q.death || reason == "rejected" && q.replayed:
		return deadLetter == "taken"
	}
	return slices.Contains(q.alsoLeaves, reason)
}

// failAtMessage gives back the head of the queue more often than the default limit allows.
func (w *worker) failAtMessage() error {
	for range 25 {
		e, d, err := w.get(w.queues["poisoned"], false)
		if e == nil {
			return err
		}
		if err := d.Nack(false, true); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) replayParked() error {
	_, err := w.repair("poisoned/replay", object{"match": object{"state": "parked"}})
	return err
}

// replayParked waits for those that are on their way to being parked, too.
func (a *audit) replayParked() error {
	return await("messages stay parked", func() (bool, error) {
		if err := a.Do(http.MethodPost, "queues/%2F/poisoned/replay", object{"match": object{"state": "parked"}}); err != nil {
			return false, err
		}
		var page struct{ Items []struct{ State string } }
		for _, state := range []string{"dead", "parked"} {
			if _, err := a.Ask(http.MethodGet, "queues/%2F/poisoned/messages?count=1&truncate=1&state="+state, nil, &page); err != nil {
				return false, fmt.Errorf("looking for %s messages: %w", state, err)
			}
			if len(page.Items) > 0 {
				return false, nil
			}
		}
		return true, nil
	})
}
