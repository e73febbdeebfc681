package crashtest

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// These rows are about what waits for a link while it is down, paused or changed.

const (
	tapShovel    = "parameters/shovel/%2F/tap"
	briefShovel  = "parameters/shovel/%2F/brief"
	streamShovel = "parameters/shovel/%2F/copy"
	wornShovel   = "parameters/shovel/%2F/worn"
)

// The exchange is a fanout, so that every key's queue gets all, and a message is owed whenever the key changes.
var exchangeShovel = Row{
	Name:   "a shovel from an exchange",
	queues: []queue{linked("tapped", route{exchange: "tap"})},
	declare: func(d *declarer) error {
		if err := errors.Join(d.exchange("tap", "fanout", nil), d.Do(http.MethodPut, tapShovel, tap(d.linkURI(), "tap", 0))); err != nil {
			return err
		}
		return d.awaitRunning("tap")
	},
	clients: []session{consume("tapped"), (*worker).rebindShovel, (*worker).deleteShovel},
	prepare: func(a *audit) error {
		return errors.Join(a.Do(http.MethodDelete, tapShovel+"/paused", nil), a.remove(briefShovel))
	},
	check: func(a *audit) error {
		return await("a shovel has left a bound queue behind", func() (bool, error) {
			var bindings []struct{ Source, Destination string }
			_, err := a.Ask(http.MethodGet, "bindings/%2F", nil, &bindings)
			bound := 0
			for _, b := range bindings {
				if b.Source != "" && (strings.HasPrefix(b.Destination, "shovel: tap") || strings.HasPrefix(b.Destination, "shovel: brief")) {
					bound++
				}
			}
			return bound == 1, err
		})
	},
}

var shovelledStream = Row{
	Name:   "a shovel from a stream",
	queues: []queue{linked("copied", route{key: "copy.source"})},
	declare: func(d *declarer) error {
		value := object{"src-uri": d.linkURI(), "src-queue": "copy.source", "dest-uri": d.linkURI(), "dest-queue": "copied", "src-prefetch-count": 8}
		if err := errors.Join(d.queue("copy.source", amqp.Table{"x-queue-type": "stream"}), d.Do(http.MethodPut, streamShovel, object{"value": value})); err != nil {
			return err
		}
		return d.awaitRunning("copy")
	},
	clients: []session{consume("copied"), func(w *worker) error { return w.whilePaused(streamShovel, func() error { return nil }) }},
	prepare: func(a *audit) error { return a.Do(http.MethodDelete, streamShovel+"/paused", nil) },
}

// A message that others have given back goes by the link's own queue.
var wornMessages = Row{
	Name:   "a shovel of redelivered messages",
	queues: []queue{linked("rescued", route{key: "worn.source"})},
	declare: func(d *declarer) error {
		value := object{"src-uri": d.linkURI(), "src-queue": "worn.source", "dest-uri": d.linkURI(), "dest-queue": "rescued", "src-prefetch-count": 8}
		return errors.Join(
			d.queue("worn.source", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": -1}),
			d.Do(http.MethodPut, wornShovel, object{"value": value}))
	},
	clients: []session{consume("rescued"), (*worker).wearMessages},
	prepare: func(a *audit) error { return a.Do(http.MethodDelete, wornShovel+"/paused", nil) },
}

func tap(from []string, exchange string, key int) object {
	return object{"value": object{
		"src-uri": from, "src-exchange": exchange, "src-exchange-key": fmt.Sprint(key), "dest-uri": inProcess, "dest-queue": "tapped", "src-prefetch-count": 8,
	}}
}

func (d *declarer) awaitRunning(shovel string) error {
	type status struct{ Name, State string }
	return await("the shovel does not start", func() (bool, error) {
		var all []status
		_, err := d.Ask(http.MethodGet, "links/%2F", nil, &all)
		return slices.Contains(all, status{shovel, "running"}), err
	})
}

func (w *worker) whilePaused(link string, meanwhile func() error) error {
	return errors.Join(
		w.Do(http.MethodPut, link+"/paused", nil),
		w.sleep(w.pace/5, nil),
		meanwhile(),
		w.Do(http.MethodDelete, link+"/paused", nil),
		w.pause())
}

func (w *worker) rebindShovel() error {
	rebind := func() error { return w.Do(http.MethodPut, tapShovel, tap([]string{inProcess}, "tap", w.rand.IntN(3))) }
	if w.oneIn(2) {
		return errors.Join(rebind(), w.pause())
	}
	return w.whilePaused(tapShovel, rebind)
}

// deleteShovel makes one that gets no message, and deletes it at any stage.
func (w *worker) deleteShovel() error {
	return errors.Join(
		w.Do(http.MethodPut, briefShovel, tap([]string{inProcess}, "amq.direct", w.rand.IntN(2))),
		w.sleep(w.pace/5, nil),
		w.Do(http.MethodGet, tapShovel+"/backlog", nil),
		w.remove(briefShovel),
		w.pause())
}

func (w *worker) wearMessages() error {
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	return w.whilePaused(wornShovel, func() error {
		err := w.publishMany(1+w.rand.IntN(3), func() route { return route{key: "worn.source", queues: []string{"rescued"}} })
		for returns := 0; returns < 2 && err == nil; returns++ {
			var d amqp.Delivery
			var found bool
			d, found, err = w.ch.Get("worn.source", false)
			if found {
				err = d.Reject(true)
			}
		}
		return err
	})
}
