package federation_test

import (
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/link/linktest"
)

func TestMain(m *testing.M) { linktest.Main(m) }

type object = linktest.Object

// site is a vhost with the topic exchange x, and the queue q.
type site struct {
	*linktest.Broker
	t  *testing.T
	ch *amqp091.Channel
}

func newSite(t *testing.T, b *linktest.Broker) *site {
	s := &site{b, t, b.Channel()}
	linktest.Must(t, s.ch.ExchangeDeclare("x", "topic", true, false, false, false, nil))
	s.Declare("q", nil)
	return s
}

func leveret(t *testing.T, name string) *site {
	return newSite(t, linktest.Start(t, func(c *broker.Config) { c.ClusterName = name }))
}

// sites takes a letter for each: L for a Leveret, R for a vhost of RabbitMQ.
func sites(t *testing.T, kinds string) (all []*site) {
	for i, kind := range kinds {
		if kind == 'R' {
			all = append(all, newSite(t, linktest.Reference(t)))
		} else {
			all = append(all, leveret(t, fmt.Sprint("site-", i)))
		}
	}
	return all
}

// among runs a scenario for each mix of brokers.
func among(t *testing.T, scenario func(*testing.T, []*site), mixes ...string) {
	t.Parallel()
	for _, kinds := range mixes {
		t.Run(kinds, func(t *testing.T) {
			t.Parallel()
			scenario(t, sites(t, kinds))
		})
	}
}

const upstreamPath = "parameters/federation-upstream/$V/"

func (s *site) setUpstream(name string, from *site, settings object) {
	s.t.Helper()
	value := object{"uri": from.URI()}
	if s.Node != nil {
		value["reconnect-delay"] = 0.02
	}
	maps.Copy(value, settings)
	s.API("PUT", upstreamPath+name, object{"value": value})
}

func (s *site) setPolicy(target, key, value string) {
	s.t.Helper()
	s.API("PUT", "policies/$V/"+target, object{"pattern": "^" + target + "$", "definition": object{key: value}})
}

// upstream is the name that federate gives. Setting one has RabbitMQ restart the links
// of that name in every vhost, which deletes their queues, so there each test has its own.
func (s *site) upstream() string {
	if s.Node == nil {
		return "u-" + s.VHost
	}
	return "u"
}

// federate links x or q to an upstream, and waits until that runs.
func (s *site) federate(target string, from *site, settings object) {
	s.t.Helper()
	s.setUpstream(s.upstream(), from, settings)
	s.setPolicy(target, "federation-upstream", s.upstream())
	s.awaitLink(object{"status": "running"})
}

func (s *site) awaitLink(fields object) object {
	s.t.Helper()
	return s.AwaitOne("federation-links/$V", fields)
}

func (s *site) pause() {
	s.t.Helper()
	s.API("PUT", upstreamPath+"u/paused", nil)
	s.awaitLink(object{"status": "paused"})
}

func (s *site) resume() {
	s.t.Helper()
	s.API("DELETE", upstreamPath+"u/paused", nil)
	s.awaitLink(object{"status": "running"})
}

func (s *site) bind(queue, key string) {
	s.t.Helper()
	linktest.Must(s.t, s.ch.QueueBind(queue, key, "x", false, nil))
}

func (s *site) unbind(queue, key string) {
	s.t.Helper()
	linktest.Must(s.t, s.ch.QueueUnbind(queue, key, "x", nil))
}

func (s *site) clusterName() string {
	return s.API("GET", "cluster-name", nil).(object)["name"].(string)
}

// awaitList waits until what pick makes of a list's objects is as wanted, in any order. It leaves out "".
func (s *site) awaitList(path string, pick func(object) string, want ...string) {
	s.t.Helper()
	slices.Sort(want)
	linktest.Await(s.t, func() error {
		var got []string
		for _, item := range s.API("GET", path, nil).([]any) {
			if text := pick(item.(object)); text != "" {
				got = append(got, text)
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("%s has %q, want %q", path, got, want)
		}
		return nil
	})
}

// awaitLinkBindings waits until links have just these keys bound to x.
func (s *site) awaitLinkBindings(keys ...string) {
	s.t.Helper()
	s.awaitList("exchanges/$V/x/bindings/source", func(b object) string {
		if b["destination_type"] != "exchange" {
			return ""
		}
		return b["routing_key"].(string)
	}, keys...)
}

// awaitOwn waits until these are the names of links' queues or exchanges.
func (s *site) awaitOwn(list string, names ...string) {
	s.t.Helper()
	s.awaitList(list+"/$V", func(o object) string {
		if name := o["name"].(string); strings.HasPrefix(name, "federation: ") {
			return name
		}
		return ""
	}, names...)
}

// linkQueue is the name that the link of s has for its queue in another vhost.
func (s *site) linkQueue() string {
	return "federation: x -> " + s.clusterName() + ":" + s.VHost + ":x"
}

func (s *site) get(list, name string) object {
	s.t.Helper()
	return s.API("GET", list+"/$V/"+url.PathEscape(name), nil).(object)
}

func trailOf(d amqp091.Delivery) (hops []amqp091.Table) {
	trail, _ := d.Headers["x-received-from"].([]any)
	for _, hop := range trail {
		hops = append(hops, hop.(amqp091.Table))
	}
	return hops
}

func differs(what string, got, want any) error {
	if reflect.DeepEqual(got, want) {
		return nil
	}
	return fmt.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
}

func wantEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	linktest.Must(t, differs(what, got, want))
}
