package conformance

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"testing"
	"time"
)

// The two kinds of policy, as they are called in a path.
const (
	policies         = "policies"
	operatorPolicies = "operator-policies"
)

// policyPath returns the path of a policy that is deleted after the test.
func (b broker) policyPath(t *testing.T, kind string) string {
	t.Helper()
	b.needsHTTP(t)
	p := "/api/" + kind + "/" + url.PathEscape(b.uri.Vhost) + "/" + unique("policy")
	if janitor != nil {
		t.Cleanup(func() { b.request(t, http.MethodDelete, p, nil) })
	}
	return p
}

// policy sets a policy on one queue or exchange, and returns its path. more
// holds further members of the request, or another pattern.
func (b broker) policy(t *testing.T, kind, name string, definition object, more ...object) string {
	t.Helper()
	body := object{"pattern": "^" + name + "$", "definition": definition}
	for _, m := range more {
		maps.Copy(body, m)
	}
	p := b.policyPath(t, kind)
	b.wantStatus(t, http.StatusCreated, http.MethodPut, p, body)
	return p
}

func (b broker) deletePolicy(t *testing.T, path string) {
	t.Helper()
	b.wantStatus(t, http.StatusNoContent, http.MethodDelete, path, nil)
}

// unlimited is the length that wantMaxLength sees in a queue with no limit.
const unlimited = 6

// wantMaxLength checks how many messages an empty drop-head queue keeps.
func (c *client) wantMaxLength(queue string, want int) {
	c.t.Helper()
	c.fill(queue, numbered(unlimited)...)
	equal(c.t, "messages kept", c.drain(queue), numbered(unlimited)[unlimited-want:])
}

func TestPolicyAPI(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{policies, operatorPolicies} {
		run(t, kind+"/put, get and delete", func(t *testing.T) {
			p, pattern := shared.policyPath(t, kind), unique("nothing")
			missing := object{"error": "Object Not Found", "reason": "Not Found"}
			equal(t, "answer", shared.wantStatus(t, http.StatusNotFound, http.MethodGet, p, nil), missing)

			want := object{"vhost": shared.uri.Vhost, "name": path.Base(p), "apply-to": "all", "priority": 0.0}
			body := object{"pattern": pattern, "definition": object{"max-length": 5.0}}
			shared.wantStatus(t, http.StatusCreated, http.MethodPut, p, body)
			maps.Copy(want, body)
			equal(t, "policy", shared.wantStatus(t, http.StatusOK, http.MethodGet, p, nil), want)

			body = object{"pattern": pattern, "definition": object{"message-ttl": 5e9}, "apply-to": "queues", "priority": -3.0}
			shared.wantStatus(t, http.StatusNoContent, http.MethodPut, p, body)
			maps.Copy(want, body)
			equal(t, "policy", shared.wantStatus(t, http.StatusOK, http.MethodGet, p, nil), want)

			shared.deletePolicy(t, p)
			shared.wantStatus(t, http.StatusNotFound, http.MethodGet, p, nil)
			shared.wantStatus(t, http.StatusNotFound, http.MethodDelete, p, nil)
		})
		run(t, kind+"/needs a login", func(t *testing.T) {
			p := shared.policyPath(t, kind)
			for _, user := range []*url.Userinfo{nil, url.UserPassword(shared.uri.Username, "not-"+shared.uri.Password)} {
				shared.as(t, user).wantStatus(t, http.StatusUnauthorized, http.MethodPut, p,
					object{"pattern": unique("nothing"), "definition": object{"max-length": 1}})
			}
			shared.wantStatus(t, http.StatusNotFound, http.MethodGet, p, nil)
		})
	}
	for _, tc := range []struct {
		name, kind string
		body       object
	}{
		{"an unknown key", policies, object{"definition": object{"colour": "red"}}},
		{"an argument's name as a key", policies, object{"definition": object{"x-max-length": 1}}},
		{"an empty definition", policies, object{"definition": object{}}},
		{"a negative TTL", policies, object{"definition": object{"message-ttl": -1}}},
		{"a TTL as a string", policies, object{"definition": object{"message-ttl": "60000"}}},
		{"a fraction of a length", policies, object{"definition": object{"max-length": 1.5}}},
		{"expires of 0", policies, object{"definition": object{"expires": 0}}},
		{"an unknown overflow", policies, object{"definition": object{"overflow": "drop-tail"}}},
		{"an exchange that is not a string", policies, object{"definition": object{"alternate-exchange": 1}}},
		{"a bad pattern", policies, object{"pattern": "("}},
		{"an unknown apply-to", policies, object{"apply-to": "bindings"}},
		{"a key that is not for operators", operatorPolicies, object{"definition": object{"dead-letter-exchange": "x"}}},
	} {
		run(t, "refuses "+tc.name, func(t *testing.T) {
			p, body := shared.policyPath(t, tc.kind), object{"pattern": unique("nothing"), "definition": object{"max-length": 1}}
			maps.Copy(body, tc.body)
			equal[any](t, "error", shared.wantStatus(t, http.StatusBadRequest, http.MethodPut, p, body)["error"], "bad_request")
			shared.wantStatus(t, http.StatusNotFound, http.MethodGet, p, nil)
		})
	}
}

func TestPolicyKeys(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]object{
		"message-ttl": {"message-ttl": 20}, "max-length": {"max-length": 0}, "max-length-bytes": {"max-length-bytes": 1},
	} {
		onBothTypes(t, name+" with a dead-letter exchange and key", func(t *testing.T, kind table) {
			c := connect(t)
			q, dlx := c.queue(kind), c.exchange("direct")
			dead, definition := c.boundQueue(dlx, "dead"), object{"dead-letter-exchange": dlx, "dead-letter-routing-key": "dead"}
			maps.Copy(definition, limit)
			shared.policy(t, policies, q, definition)
			c.fill(q, "body")
			c.wantBodies(dead, "body")
			c.wantBodies(q)
		})
	}
	run(t, "overflow and queue-mode", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		shared.policy(t, policies, q, object{"max-length": 1, "overflow": "reject-publish", "queue-mode": "lazy"})
		c.fill(q, "kept")
		c.wantNack("", q, text("refused"))
		c.wantBodies(q, "kept")
	})
	for _, kind := range []string{policies, operatorPolicies} {
		run(t, "expires in "+kind, func(t *testing.T) {
			c := connect(t)
			q := c.queue()
			x := c.watch(q)
			shared.policy(t, kind, q, object{"expires": 100})
			shared.awaitNoExchange(t, x)
			shared.awaitNoQueue(t, q)
		})
		onBothTypes(t, "delivery-limit in "+kind, func(t *testing.T, queueKind table) {
			if !isQuorum(queueKind) {
				differs(t, "RabbitMQ has no delivery limit on a classic queue")
			}
			c := connect(t)
			q, dead := c.deadLettering(queueKind)
			shared.policy(t, kind, q, object{"delivery-limit": 1})
			c.wantDeliveryLimit(q, dead, 1)
		})
	}
	run(t, "delivery-limit may be above a quorum queue's default", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering(quorum)
		shared.policy(t, policies, q, object{"delivery-limit": 22})
		c.wantDeliveryLimit(q, dead, 22)
	})
	run(t, "dead-letter-strategy", func(t *testing.T) {
		differs(t, "RabbitMQ tries again only after three minutes")
		c, dead := connect(t), queueName(t)
		q := c.queue(quorum, deadLetterTo(dead))
		shared.policy(t, policies, q, object{"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"})
		c.fill(q, "m")
		must(t, c.get(q).Reject(false))
		c.wantBodies(q)
		must(t, c.declare(dead))
		c.wantBodies(dead, "m")
	})
	run(t, "alternate-exchange, which an argument beats", func(t *testing.T) {
		c := connect(t)
		byPolicy, byArgument := c.exchange("fanout"), c.exchange("fanout")
		a, b := c.boundQueue(byPolicy, ""), c.boundQueue(byArgument, "")
		plain, own := c.exchange("direct"), c.exchange("direct", table{"alternate-exchange": byArgument})
		p := shared.policy(t, policies, "("+plain+"|"+own+")", object{"alternate-exchange": byPolicy}, object{"apply-to": "exchanges"})
		c.publish(plain, "k", text("plain"))
		c.publish(own, "k", text("own"))
		c.wantBodies(a, "plain")
		c.wantBodies(b, "own")
		shared.deletePolicy(t, p)
		equal(t, "returned", c.returned(plain, "k", text("m")), true)
	})
}

func TestPolicyMatching(t *testing.T) {
	t.Parallel()
	two := object{"max-length": 2}
	run(t, "a pattern matches anywhere, and queues declared later", func(t *testing.T) {
		c, q := connect(t), queueName(t)
		shared.policy(t, policies, "", two, object{"pattern": q[3:len(q)-1] + `\w`})
		must(t, c.declare(q))
		c.wantMaxLength(q, 2)
		c.wantMaxLength(c.queue(), unlimited)
	})
	run(t, "a pattern may look ahead", func(t *testing.T) {
		c, prefix := connect(t), unique("queue")
		in, out := tidyQueue(t, prefix+".orders"), tidyQueue(t, prefix+".amq.gen")
		must(t, c.declare(in))
		must(t, c.declare(out))
		// The form of ^(?!amq\.).*, which RabbitMQ's documentation made common.
		shared.policy(t, policies, "", two, object{"pattern": "^(?!" + prefix + `\.amq\.)` + prefix + ".*"})
		c.wantMaxLength(in, 2)
		c.wantMaxLength(out, unlimited)
	})
	for applyTo, want := range map[string][2]int{
		"all": {2, 2}, "queues": {2, 2}, "classic_queues": {2, unlimited}, "quorum_queues": {unlimited, 2},
		"streams": {unlimited, unlimited}, "exchanges": {unlimited, unlimited},
	} {
		run(t, "apply-to "+applyTo, func(t *testing.T) {
			c := connect(t)
			a, b := c.queue(classic), c.queue(quorum)
			shared.policy(t, policies, "("+a+"|"+b+")", two, object{"apply-to": applyTo})
			c.wantMaxLength(a, want[0])
			c.wantMaxLength(b, want[1])
		})
	}
	run(t, "only the highest priority applies", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		highest := shared.policy(t, policies, q, object{"message-ttl": 600000}, object{"priority": 9})
		middle := shared.policy(t, policies, q, object{"max-length": 4})
		shared.policy(t, policies, q, two, object{"priority": -1})
		c.wantMaxLength(q, unlimited)
		shared.deletePolicy(t, highest)
		c.wantMaxLength(q, 4)
		shared.deletePolicy(t, middle)
		c.wantMaxLength(q, 2)
	})
}

func TestPolicyPrecedence(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]struct{ argument, policy, operator int }{
		"the argument is lowest":        {2, 3, 4},
		"the policy is lowest":          {3, 2, 4},
		"the operator policy is lowest": {4, 3, 2},
	} {
		onBothTypes(t, name, func(t *testing.T, kind table) {
			c, args := connect(t), table{"x-max-length": limits.argument}
			q := c.queue(kind, args)
			shared.policy(t, policies, q, object{"max-length": limits.policy})
			shared.policy(t, operatorPolicies, q, object{"max-length": limits.operator})
			c.wantMaxLength(q, 2)
			must(t, c.declare(q, kind, args)) // equivalence is about arguments alone
		})
	}
	run(t, "a policy and an operator policy add up", func(t *testing.T) {
		c := connect(t)
		q, dlx := c.queue(), c.exchange("fanout")
		dead := c.boundQueue(dlx, "")
		shared.policy(t, policies, q, object{"dead-letter-exchange": dlx})
		shared.policy(t, operatorPolicies, q, object{"message-ttl": 10})
		c.fill(q, "m")
		c.wantBodies(dead, "m")
	})
	onBothTypes(t, "a dead-letter argument beats the policy", func(t *testing.T, kind table) {
		c := connect(t)
		q, dead := c.deadLettering(kind)
		shared.policy(t, policies, q, object{"dead-letter-exchange": c.exchange("fanout"), "dead-letter-routing-key": "elsewhere"})
		c.fill(q, "m")
		must(t, c.get(q).Reject(false))
		c.wantBodies(dead, "m")
	})
	run(t, "a classic queue's overflow argument beats the policy", func(t *testing.T) {
		c := connect(t)
		q := c.queue(table{"x-overflow": "drop-head"})
		shared.policy(t, policies, q, object{"max-length": 2, "overflow": "reject-publish"})
		c.wantMaxLength(q, 2)
	})
	run(t, "an operator's overflow beats the policy's", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		shared.policy(t, policies, q, object{"max-length": 2, "overflow": "reject-publish"})
		shared.policy(t, operatorPolicies, q, object{"overflow": "drop-head"})
		c.wantMaxLength(q, 2)
	})
}

func TestPolicyOnALiveQueue(t *testing.T) {
	t.Parallel()
	run(t, "a lower limit drops the head at once, and can be lifted", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering()
		c.fill(q, numbered(5)...)
		p := shared.policy(t, policies, q, object{"max-length": 2})
		c.wantBodies(dead, "0", "1", "2")
		c.wantBodies(q, "3", "4")
		shared.wantStatus(t, http.StatusNoContent, http.MethodPut, p, object{"pattern": q, "definition": object{"max-length": 4}})
		c.wantMaxLength(q, 4)
		shared.deletePolicy(t, p)
		c.wantMaxLength(q, unlimited)
	})
	run(t, "a lower limit with reject-publish drops nothing", func(t *testing.T) {
		differs(t, "RabbitMQ applies the limit before the overflow mode, and so drops the head")
		c := connect(t)
		q := c.queue()
		c.fill(q, numbered(5)...)
		shared.policy(t, policies, q, object{"max-length": 2, "overflow": "reject-publish"})
		c.wantNack("", q, text("refused"))
		c.wantBodies(q, numbered(5)...)
	})
	onBothTypes(t, "a dead-letter exchange takes what was delivered before", func(t *testing.T, kind table) {
		c := connect(t)
		q, dlx := c.queue(kind), c.exchange("fanout")
		dead, s := c.boundQueue(dlx, ""), c.consume(q)
		c.fill(q, "before")
		d := s.want("before")
		shared.policy(t, policies, q, object{"dead-letter-exchange": dlx})
		must(t, d.Reject(false))
		c.wantBodies(dead, "before")
		c.fill(q, "after")
		s.want("after")
	})
	const fixedAtArrival = "RabbitMQ fixes a message's deadline when it arrives"
	onBothTypes(t, "a new TTL counts from each message's arrival", func(t *testing.T, kind table) {
		differs(t, fixedAtArrival)
		c := connect(t)
		q, dead := c.deadLettering(kind)
		c.fill(q, "old")
		c.outwait(2 * time.Second)
		sent := time.Now()
		c.fill(q, "young")
		shared.policy(t, policies, q, object{"message-ttl": 2000})
		c.take(dead, "old")
		if waited := time.Since(sent); waited >= 2*time.Second {
			t.Errorf("the old message lasted another %v", waited)
		}
		c.take(dead, "young")
		wantNotBefore(t, sent, 2*time.Second)
	})
	run(t, "a TTL that is lifted spares what is queued", func(t *testing.T) {
		differs(t, fixedAtArrival)
		c := connect(t)
		q := c.queue()
		p := shared.policy(t, policies, q, object{"message-ttl": 2000})
		c.fill(q, "m")
		shared.deletePolicy(t, p)
		c.outwait(2100 * time.Millisecond)
		c.wantBodies(q, "m")
	})
}
