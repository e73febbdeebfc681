package crashtest

import (
	"errors"
	"net/http"
	"slices"
	"strings"
)

// linked is a link's queue in the ledger, which is the one at its far end.
func linked(name string, r route) queue {
	return queue{name: name, route: fixed(r), roams: true, repeats: true, keepsAll: true}
}

const (
	steadyShovel  = "parameters/shovel/%2F/steady"
	countedShovel = "parameters/shovel/%2F/counted"
)

var shovels = Row{
	Name:   "shovels",
	queues: []queue{linked("shovelled", route{key: "shovel.source"})},
	declare: func(d *declarer) error {
		return errors.Join(d.queue("shovel.source", nil), d.Do(http.MethodPut, steadyShovel, shovel(d.linkURI(), d.linkURI(), "never")))
	},
	clients: []session{consume("shovelled"), (*worker).operateShovels},
	prepare: func(a *audit) error { return a.Do(http.MethodDelete, steadyShovel+"/paused", nil) },
}

var federatedExchange = Row{
	Name:   "a federated exchange",
	queues: []queue{linked("federated", route{exchange: "upstream", key: "news"})},
	declare: func(d *declarer) error {
		err := errors.Join(
			d.exchange("upstream", "direct", nil), d.exchange("downstream", "direct", nil), d.bind("federated", "downstream", "news", nil),
			d.federate("downstream", "exchanges", object{"exchange": "upstream"}),
			d.Do(http.MethodPut, "parameters/federation-upstream/%2F/heir", object{"value": object{"uri": d.linkURI(), "exchange": "upstream"}}),
			d.Do(http.MethodPut, "parameters/federation-upstream-set/%2F/wide", object{"value": []object{
				{"upstream": "downstream"}, {"upstream": "downstream", "exchange": "amq.match"},
			}}))
		if err != nil {
			return err
		}
		return d.awaitUpstreamBinding()
	},
	clients: []session{consume("federated"), (*worker).changeUpstream},
	prepare: func(a *audit) error {
		return a.putPolicy("downstream", "exchanges", object{"federation-upstream": "downstream"})
	},
	check: func(a *audit) error {
		return await("a federation link has left a queue behind", func() (bool, error) {
			var queues []struct{ Name string }
			_, err := a.Ask(http.MethodGet, "queues/%2F", nil, &queues)
			own := 0
			for _, q := range queues {
				if strings.HasPrefix(q.Name, "federation: ") {
					own++
				}
			}
			return own == 1, err
		})
	},
}

// changeUpstream has one link take the queue of another over, or a second link come and go.
func (w *worker) changeUpstream() error {
	policy := oneOf(w.rand, object{"federation-upstream": "downstream"}, object{"federation-upstream": "heir"}, object{"federation-upstream-set": "wide"})
	return errors.Join(w.putPolicy("downstream", "exchanges", policy), w.pause())
}

var federatedQueue = Row{
	Name:   "a federated queue",
	queues: []queue{linked("pulling", route{key: "pulled"})},
	declare: func(d *declarer) error {
		return errors.Join(d.queue("pulled", nil), d.federate("pulling", "queues", object{"queue": "pulled"}))
	},
	clients: []session{consume("pulling")},
}

// linkURI leads to this broker, in process or over the network.
func (d *declarer) linkURI() (uris []string) {
	if !d.Site.Linkable || d.random.IntN(2) == 0 {
		return []string{inProcess}
	}
	// The list ends in process, as the nodes of today may all be replaced.
	for _, node := range d.Site.Nodes() {
		uris = append(uris, "amqp://guest:guest@"+node.AMQP+"/%2F")
	}
	return append(uris, inProcess)
}

const inProcess = "amqp:///%2F"

func shovel(from, to []string, deleteAfter any) object {
	return object{"value": object{
		"src-uri": from, "src-queue": "shovel.source", "dest-uri": to, "dest-queue": "shovelled",
		"src-prefetch-count": 8, "src-delete-after": deleteAfter,
	}}
}

// operateShovels pauses the one, and meanwhile has another move a few messages and end by itself.
func (w *worker) operateShovels() error {
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	count := 1 + w.rand.IntN(3)
	return errors.Join(
		w.Do(http.MethodPut, steadyShovel+"/paused", nil),
		w.Do(http.MethodPut, countedShovel, shovel([]string{inProcess}, []string{inProcess}, count)),
		w.publishMany(count, func() route { return route{key: "shovel.source", queues: []string{"shovelled"}} }),
		w.sleep(w.pace/5, nil),
		w.Do(http.MethodDelete, steadyShovel+"/paused", nil),
		w.pause())
}

// federate gives a queue or an exchange an upstream of its own name, by any of the policy keys.
func (d *declarer) federate(name, applyTo string, upstream object) error {
	upstream["uri"] = d.linkURI()
	upstream["prefetch-count"] = 8
	policy := oneOf(d.random,
		object{"federation-upstream": name}, object{"federation-upstream-set": name}, object{"federation-upstream-pattern": "^" + name + "$"})
	if q := d.queues[name]; q != nil {
		for key, value := range q.policy {
			policy[key] = value
		}
	}
	return errors.Join(
		d.Do(http.MethodPut, "parameters/federation-upstream/%2F/"+name, object{"value": upstream}),
		d.Do(http.MethodPut, "parameters/federation-upstream-set/%2F/"+name, object{"value": []object{{"upstream": name}}}),
		d.putPolicy(name, applyTo, policy))
}

// awaitUpstreamBinding waits for what the link does in the background, and then until that is safe.
func (d *declarer) awaitUpstreamBinding() error {
	type binding struct{ Source, Destination string }
	err := await("the link does not bind upstream", func() (bool, error) {
		var bindings []binding
		_, err := d.Ask(http.MethodGet, "bindings/%2F", nil, &bindings)
		return slices.ContainsFunc(bindings, func(b binding) bool { return b.Source == "upstream" }) &&
			slices.ContainsFunc(bindings, func(b binding) bool { return strings.HasPrefix(b.Source, "federation:") }), err
	})
	return errors.Join(err, d.exchange("upstream", "direct", nil))
}
