package mgmt

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/mgmt/internal/explain"
	"github.com/leveret/leveret/mgmt/internal/graph"
	"github.com/leveret/leveret/mgmt/internal/preview"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

func (n *testNode) explain(exchange, body string) explain.Answer {
	n.t.Helper()
	return answerOf[explain.Answer](n, "POST", "/api/exchanges/home/"+exchange+"/explain", body)
}

func (n *testNode) putExchange(name, kind, arguments string) {
	n.t.Helper()
	n.want(201, "PUT", "/api/exchanges/home/"+name, fmt.Sprintf(`{"type":%q,"arguments":{%s}}`, kind, arguments))
}

// bindTo takes a destination such as "q/orders" or "e/audit".
func (n *testNode) bindTo(source, destination, key, arguments string) {
	n.t.Helper()
	n.want(201, "POST", "/api/bindings/home/e/"+source+"/"+destination, fmt.Sprintf(`{"routing_key":%q,"arguments":{%s}}`, key, arguments))
}

func TestExplainTellsEachStep(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.putQueue("captures", "")
	n.putQueue("rest", "")
	n.putExchange("payments", "direct", "")
	n.bindTo("payments", "q/captures", "capture", "")
	n.bindTo("payments", "q/rest", "refund", "")
	a := n.explain("payments", `{"routing_key":"Capture"}`)
	wantText(t, a.Summary, "It reaches no queue.", `to queue "captures" is a near miss. The key "Capture" differs from "capture" only in case.`)
	if b := a.Steps[0].Bindings; a.Routed || a.Queues == nil || len(b) != 2 || !b[0].NearMiss || b[1].NearMiss {
		t.Errorf("a near miss: %+v", a)
	}
	wantText(t, n.explain("amq.default", `{"routing_key":"Captures"}`).Summary, "only in case")
	wantText(t, n.explain("payments", `{"routing_key":"x","headers":{"BCC":["refund"]}}`).Steps[0].Bindings[0].Reason, `The CC or BCC key "refund"`)

	n.putExchange("later", "x-delayed-message", `"x-delayed-type":"topic","alternate-exchange":"payments"`)
	a = n.explain("later", `{"routing_key":"capture","headers":{"x-delay":60000}}`)
	var way []string
	for _, s := range a.Steps {
		way = append(way, s.Via+" "+s.Exchange+" "+s.Outcome)
	}
	if got := fmt.Sprint(way, a.Queues, a.Delayed, a.Delay); got != "[publish later delayed delay later alternate alternate payments matched] [captures] [captures] 60000" {
		t.Errorf("a delay: %s", got)
	}
	n.wantCounts("captures", 0, 0)
	n.wantBody("/api/exchanges/home/payments?columns=message_stats.publish_in", `{"message_stats":{"publish_in":0}}`)

	wantText(t, *n.explain(vhost.TraceExchange, "{}").Refused, "internal")
	n.want(404, "POST", "/api/exchanges/home/none/explain", "{}")
	for _, body := range []string{
		`{"routing_key":1}`, `{"headers":{"CC":"a"}}`, `{"headers":[1]}`, `{"routing_key":"` + strings.Repeat("k", 256) + `"}`,
		`{"headers":{"CC":[` + strings.Repeat(`"a",`, 100) + `"a"]}}`, `{"headers":{"a":1},"properties":{"headers":{"b":1}}}`,
		`{"headers":{"` + strings.Repeat("h", 256) + `":1}}`,
	} {
		n.want(400, "POST", "/api/exchanges/home/payments/explain", body)
	}
}

func TestAHugeTableIsExplainedAndDrawnInPart(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	const size = 30_000
	n.inHome(vhost.DeclareExchange{Name: "x", Type: "direct"}, vhost.DeclareQueue{Name: "many"}, vhost.DeclareQueue{Name: "one"})
	commands := []topology.Command{topology.InVHost{VHost: "home", Command: vhost.Bind{Binding: vhost.Binding{Source: "x", Destination: "one", Key: "capture"}}}}
	for i := range size {
		commands = append(commands, topology.InVHost{VHost: "home", Command: vhost.Bind{Binding: vhost.Binding{Source: "x", Destination: "many", Key: fmt.Sprint(i)}}})
	}
	n.do(commands...)
	for _, key := range []string{"capture", "CAPTURE"} {
		a := n.explain("x", `{"routing_key":"`+key+`"}`)
		if s := a.Steps[0]; !a.Truncated || a.Routed != (key == "capture") || s.BindingCount != size+1 || len(s.Bindings) != 100 || s.Bindings[0].Destination != "one" {
			t.Errorf("%s: %s The first of %d bindings is %+v", key, a.Summary, len(s.Bindings), s.Bindings[0])
		}
	}
	if a := n.explain("x", `{"routing_key":"29999"}`); !slices.Equal(a.Queues, []string{"many"}) {
		t.Errorf("the last binding leads to %q", a.Queues)
	}
	if g := answerOf[graph.Graph](n, "GET", "/api/exchanges/home/x/graph", ""); !g.Truncated || len(g.Edges) != 50 || g.Nodes[0].More != size+1-50 {
		t.Errorf("the graph has %d edges, and %d more", len(g.Edges), g.Nodes[0].More)
	}
}

type dice struct{ *rand.Rand }

func (d dice) of(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) key(words ...string) string {
	parts := make([]string, d.IntN(4))
	for i := range parts {
		parts[i] = d.of(words...)
	}
	return strings.Join(parts, ".")
}

func (d dice) headers() string {
	return d.of(`"a":1`, `"a":"1"`, `"a":2`, `"a":null`, `"A":1`) + d.of(``, `,"b":true`, `,"b":"x"`) + d.of(``, `,"x-c":1`, `,"x-delay":-1`)
}

const randomQueues, randomExchanges = 6, 6

func (d dice) buildTopology(n *testNode) {
	for i := range randomQueues {
		n.inHome(vhost.DeclareQueue{Name: fmt.Sprint("q", i)})
	}
	kinds := make([]string, randomExchanges)
	fewestBindings := make([]int, randomExchanges)
	for i := range kinds {
		kinds[i] = d.of("direct", "topic", "topic", "headers", "headers", "fanout", "x-consistent-hash", "x-modulus-hash", "x-random", "x-message-deduplication")
		arguments := fmt.Sprintf(`"x-delayed-type":%q`, kinds[i]) + d.of("", `,"hash-header":"a"`) + d.of("", fmt.Sprintf(`,"alternate-exchange":"x%d"`, d.IntN(randomExchanges+1)))
		declared := d.of(kinds[i], kinds[i], "x-delayed-message")
		if declared == "x-delayed-message" {
			fewestBindings[i] = 1 // with none, a due message would wait for one
		}
		n.putExchange(fmt.Sprint("x", i), declared, arguments)
	}
	for i, kind := range kinds {
		for range max(d.IntN(6), fewestBindings[i]) {
			key, arguments := d.key("a", "b", "*", "#", ""), ""
			switch kind {
			case "direct":
				key = d.key("a", "b")
			case "x-consistent-hash":
				key = d.of("1", "3")
			case "headers":
				arguments = d.of("", d.headers(), d.headers()+`,"x-match":"`+d.of("any", "all-with-x", "any-with-x")+`"`)
			}
			n.bindTo(fmt.Sprint("x", i), d.of(fmt.Sprint("q/q", d.IntN(randomQueues)), fmt.Sprint("e/x", d.IntN(randomExchanges))), key, arguments)
		}
	}
}

// reachedQueues empties the queues, once no exchange holds a message, and names those that had one.
func (n *testNode) reachedQueues() (names []string) {
	v := n.Topology.VHost("home")
	for i := range randomExchanges {
		held := v.Delayed(fmt.Sprint("x", i))
		for end := time.Now().Add(diagnosisPatience); held != nil; time.Sleep(200 * time.Microsecond) {
			if s := held.Status(); s.Delayed+s.Dead+s.Ready == 0 {
				break
			} else if time.Now().After(end) {
				n.t.Fatal("a delay does not end")
			}
		}
	}
	for i := range randomQueues {
		count, err := v.FindQueue(fmt.Sprint("q", i)).Purge()
		if n.must(err); count > 0 {
			names = append(names, fmt.Sprint("q", i))
		}
	}
	return names
}

// byVerdicts names the queues of the bindings that are said to match.
func byVerdicts(a explain.Answer) (names []string) {
	for _, step := range a.Steps {
		for _, b := range step.Bindings {
			if b.Matched && b.DestinationType == "queue" {
				names = append(names, b.Destination)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestExplainAgreesWithRouting(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			n, d := startNode(t), dice{rand.New(rand.NewPCG(seed, 0))}
			d.buildTopology(n)
			for range 40 {
				exchange, key := fmt.Sprint("x", d.IntN(randomExchanges)), d.key("a", "b", "A", "")
				if d.IntN(20) == 0 {
					exchange, key = "amq.default", d.of("q0", "Q0")
				}
				headers := strings.Replace(d.headers(), "-1", "1", 1) + d.of("", "", fmt.Sprintf(`,"%s":[%q,"q1"]`, d.of("CC", "BCC"), d.key("a", "b")))
				a := n.explain(exchange, fmt.Sprintf(`{"routing_key":%q,"headers":{%s}}`, key, headers))
				n.want(200, "POST", "/api/exchanges/home/"+exchange+"/publish",
					fmt.Sprintf(`{"routing_key":%q,"properties":{"headers":{%s}},"payload":"","payload_encoding":"string"}`, key, headers))
				reached := n.reachedQueues()
				surely := slices.DeleteFunc(slices.Clone(reached), func(q string) bool { return slices.Contains(a.Possible, q) })
				all := slices.Sorted(slices.Values(slices.Concat(a.Queues, a.Possible)))
				if !slices.Equal(surely, a.Queues) || !slices.Equal(byVerdicts(a), all) {
					text, _ := json.Marshal(a)
					t.Fatalf("%s, %q, {%s} reached %q, but: %s", exchange, key, headers, reached, text)
				}
				for _, step := range a.Steps {
					seen[step.Outcome]++
					if said := slices.ContainsFunc(step.Bindings, func(b explain.Binding) bool { return b.Matched }); said != (step.Outcome == "matched" || step.Outcome == "random") {
						t.Fatalf("%s, %q, {%s}: the verdicts differ from the table's: %+v", exchange, key, headers, step)
					}
				}
			}
		})
	}
	if len(seen) != 5 {
		t.Errorf("only these outcomes were tried: %v", seen)
	}
}

func (n *testNode) wantGraph(path, want string) {
	n.t.Helper()
	g := answerOf[graph.Graph](n, "GET", "/api/"+path, "")
	var got []string
	for _, node := range g.Nodes {
		got = append(got, fmt.Sprintf("%s@%d", node.ID, node.Column)+map[bool]string{true: "?"}[node.Missing]+strings.Repeat("+", node.More))
	}
	for _, e := range g.Edges {
		got = append(got, e.Kind)
	}
	if strings.Join(got, " ") != want {
		n.t.Errorf("%s:\n got %s\nwant %s", path, strings.Join(got, " "), want)
	}
}

func TestGraph(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.putExchange("in", "topic", `"alternate-exchange":"typo"`)
	n.putExchange("dead", "fanout", "")
	n.putQueue("work", `"x-dead-letter-exchange":"dead"`)
	n.putQueue("retry", `"x-dead-letter-exchange":"","x-dead-letter-routing-key":"work"`)
	n.putQueue("sibling", `"x-dead-letter-exchange":"","x-dead-letter-routing-key":"elsewhere"`)
	n.bindTo("in", "q/work", "a.#", "")
	n.bindTo("in", "q/sibling", "b.#", "")
	n.bindTo("dead", "q/retry", "", "")
	n.wantGraph("queues/home/work/graph", "queue:work@0 exchange:dead@1 exchange:@-1 exchange:in@-1 queue:retry@2 dead_letter binding binding binding dead_letter")
	n.wantGraph("exchanges/home/in/graph?depth=1", "exchange:in@0 exchange:typo@1? queue:sibling@1+ queue:work@1+ alternate binding binding")
	n.wantGraph("queues/home/sibling/graph", "queue:sibling@0 exchange:@1 exchange:in@-1 queue:elsewhere@2? dead_letter binding binding")
	n.want(400, "GET", "/api/queues/home/work/graph?depth=17", "")
	n.want(404, "GET", "/api/exchanges/home/typo/graph", "")
}

func TestPolicyPreview(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.putQueue("orders", `"x-message-ttl":30000`)
	n.putQueue("other", "")
	n.putExchange("orders", "direct", "")
	n.want(201, "PUT", "/api/policies/home/limits", `{"pattern":"^o","definition":{"max-length":1000,"alternate-exchange":"rest"}}`)
	before := n.state()
	const ttl = `"pattern":"^orders","priority":1,"apply-to":"queues","definition":{"message-ttl":120000}`
	const displaced = `{"vhost":"home","summary":"It changes the settings of 1 queue. 1 loses a setting.","changed":1,"losing":1,"total":1,"items":[` +
		`{"kind":"queue","name":"orders","policy_before":"limits","policy_after":"ttl","operator_policy_before":null,"operator_policy_after":null,` +
		`"settings":[{"key":"max-length","before":{"value":1000,"source":"policy"},"after":null}],` +
		`"ignored":[{"key":"message-ttl","reason":"The argument's 30000 holds instead."}]}],` +
		`"loss":{"summary":"No message or queue is removed.","destroyed":0,"dead_lettered":0,"stranded":0,"expiring_later":0,"at_most":false,"expiring_queues":0,"total":0,"queues":[]}}`
	wantText(t, n.want(200, "POST", "/api/policies/home/ttl/preview", "{"+ttl+"}"), displaced)
	wantText(t, n.want(200, "POST", "/api/definitions/home?dry_run=true", `{"policies":[{"name":"ttl",`+ttl+`}]}`), `"changes":["add policy`, `"policy_effects":[`+displaced)
	wantText(t, n.want(200, "POST", "/api/definitions?dry_run=true", n.want(200, "GET", "/api/definitions", "")), `"policy_effects":[]`)
	wantText(t, n.want(200, "POST", "/api/policies/home/limits/preview", `{"delete":true}`),
		"2 queues and 1 exchange. 3 lose", `{"key":"alternate-exchange","before":{"value":"rest","source":"policy"},"after":null}`)
	wantText(t, n.want(200, "POST", "/api/policies/home/low/preview", `{"pattern":"other","priority":-1,"definition":{"expires":5}}`),
		"changes no setting", `The policy \"limits\", of priority 0, holds instead.`)
	wantText(t, n.want(400, "POST", "/api/policies/home/bad/preview", `{"pattern":"(","definition":{"expires":5}}`), "pattern")
	n.want(400, "POST", "/api/policies/home/bad/preview", `{"pattern":"","definition":{"max-size":5}}`)
	n.want(404, "POST", "/api/operator-policies/home/limits/preview", `{"delete":true}`)
	if n.state() != before {
		t.Error("a preview changed the node")
	}

	for i := range 2500 {
		n.inHome(vhost.DeclareQueue{Name: fmt.Sprint("a", i)})
	}
	p := answerOf[preview.Preview](n, "POST", "/api/policies/home/all/preview", `{"pattern":"","priority":9,"apply-to":"queues","definition":{"expires":5000}}`)
	if p.Total != 2502 || p.Losing != 2 || len(p.Items) != 500 || p.Items[1].Name != "other" || p.Items[2].Name != "a0" {
		t.Errorf("of many queues: %s %d are shown, first %+v", p.Summary, len(p.Items), p.Items[:3])
	}
}

func TestPolicyPreviewComesTrue(t *testing.T) {
	t.Parallel()
	const seed = 7
	n, d := startNode(t), dice{rand.New(rand.NewPCG(seed, 0))}
	n.putQueue("a", `"x-max-length":5`)
	n.putQueue("ab", `"x-queue-type":"quorum"`)
	n.putQueue("b", `"x-queue-type":"stream"`)
	n.want(204, "PATCH", "/api/queues/home/ab", `{"arguments":{"x-message-ttl":7}}`)
	v := n.Topology.VHost("home")
	settings := func() map[string]string {
		all := map[string]string{}
		for _, q := range v.Queues() {
			for key, s := range q.Settings() {
				number, _ := amqp.Integer(s.Value)
				all[q.Name()+" "+key] = fmt.Sprint(number, " ", s.Source)
			}
		}
		return all
	}
	for range 150 {
		path, method := "/api/"+d.of("policies", "operator-policies")+"/home/"+d.of("p", "q", "r"), "PUT"
		body := fmt.Sprintf(`{"pattern":%q,"priority":%d,"apply-to":%q,"definition":{%q:%d}}`, d.of("a", "b", "^a$", ""), d.IntN(2),
			d.of("queues", "quorum_queues", "streams"), d.of("max-length", "max-length-bytes", "message-ttl", "delivery-limit"), 1+d.IntN(9))
		if d.IntN(3) == 0 && n.send(admin, "GET", path, "").Code == 200 {
			method, body = "DELETE", `{"delete":true}`
		}
		foretold := settings()
		for _, item := range answerOf[preview.Preview](n, "POST", path+"/preview", body).Items {
			for _, c := range item.Settings {
				if delete(foretold, item.Name+" "+c.Key); c.After != nil {
					foretold[item.Name+" "+c.Key] = fmt.Sprint(c.After.Value, " ", c.After.Source)
				}
			}
		}
		if w := n.send(admin, method, path, body); w.Code >= 300 || fmt.Sprint(settings()) != fmt.Sprint(foretold) {
			t.Fatalf("seed %d: %s %s %s gave %d and\n%v, not\n%v", seed, method, path, body, w.Code, settings(), foretold)
		}
	}
}
