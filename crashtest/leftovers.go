package crashtest

import (
	"errors"
	"net/http"
)

const (
	keptShovel      = "parameters/shovel/%2F/kept"
	forgottenShovel = "parameters/shovel/%2F/forgotten"
)

// forgetting gives up the leftovers of a shovel that is deleted, and of one that has
// none. That one must keep its present queue, with all that waits in it.
var forgetting = Row{
	Name:   "forgetting a link's leftovers",
	queues: []queue{linked("remembered", route{exchange: "kept"})},
	declare: func(d *declarer) error {
		if err := errors.Join(d.exchange("kept", "fanout", nil), d.Do(http.MethodPut, keptShovel, shovelFrom("kept"))); err != nil {
			return err
		}
		return d.awaitRunning("kept")
	},
	clients: []session{consume("remembered"), (*worker).forgetNoLeftovers, (*worker).forgetLeftovers},
	prepare: func(a *audit) error {
		return errors.Join(a.Do(http.MethodDelete, keptShovel+"/paused", nil), a.remove(forgottenShovel))
	},
}

func shovelFrom(exchange string) object {
	return object{"value": object{
		"src-uri": inProcess, "src-exchange": exchange, "src-exchange-key": "unused", "dest-uri": inProcess, "dest-queue": "remembered",
	}}
}

func (w *worker) forgetNoLeftovers() error {
	return w.whilePaused(keptShovel, func() error { return w.remove(keptShovel + "/leftovers") })
}

// forgetLeftovers races with the clean-up of a shovel that gets no message.
func (w *worker) forgetLeftovers() error {
	return errors.Join(
		w.Do(http.MethodPut, forgottenShovel, shovelFrom("amq.direct")),
		w.sleep(w.pace/5, nil),
		w.remove(forgottenShovel),
		w.remove(forgottenShovel+"/leftovers"),
		w.pause())
}
