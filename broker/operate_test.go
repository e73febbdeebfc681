package broker

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// memberConfigs are those of nodes n1@test and so on, which list no peers.
func memberConfigs(t *testing.T, count int) (all []Config) {
	secret := filepath.Join(t.TempDir(), "secret")
	noError(t, os.WriteFile(secret, []byte("a secret of some length"), 0o600))
	for i := range count {
		l, err := net.Listen("tcp", anyPort)
		noError(t, err)
		defer func() { noError(t, l.Close()) }()
		all = append(all, Config{
			NodeName: fmt.Sprintf("n%d@test", i+1), DataDir: t.TempDir(), ClusterListen: l.Addr().String(), ClusterSecretFile: secret, Seed: seedOf("admin"),
		})
	}
	return all
}

func startThreeMembers(t *testing.T) (n1, n2, n3 *diskNode) {
	nodes := startMembers(t, 3)
	return nodes[0], nodes[1], nodes[2]
}

func startMembers(t *testing.T, count int) []*diskNode {
	t.Parallel() // such a test mostly waits for the cluster's timers
	configs, peers := memberConfigs(t, count), ""
	for _, c := range configs {
		peers += "," + c.ClusterListen
	}
	nodes, errs := make([]*diskNode, count), make([]error, count)
	var starting sync.WaitGroup
	for i, c := range configs {
		c.ClusterPeers = peers
		starting.Go(func() { nodes[i], errs[i] = tryDiskNode(t, c) })
	}
	starting.Wait()
	for i, n := range nodes {
		noError(t, errs[i])
		n.awaitCtl("may be stopped", "check_if_node_is_quorum_critical")
	}
	return nodes
}

func (n *diskNode) ctl(args ...string) (status int, output string) {
	command := exec.Command(program(n.t), append([]string{"ctl", "--data-dir", n.config.DataDir}, args...)...)
	out, err := command.CombinedOutput()
	if command.ProcessState == nil {
		n.t.Fatal(err)
	}
	return command.ProcessState.ExitCode(), string(out)
}

func (n *diskNode) wantCtl(succeeds bool, phrase string, args ...string) {
	n.t.Helper()
	if status, out := n.ctl(args...); (status == 0) != succeeds || !strings.Contains(out, phrase) {
		n.t.Fatalf("%v gives status %d and %q, want %q", args, status, out, phrase)
	}
}

func (n *diskNode) awaitText(phrase string, get func() string) {
	n.t.Helper()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if text := get(); strings.Contains(text, phrase) {
			return
		} else if time.Since(start) > 30*time.Second {
			n.t.Fatalf("%q never came in %q", phrase, text)
		}
	}
}

func (n *diskNode) awaitCtl(phrase string, args ...string) {
	n.t.Helper()
	n.awaitText(phrase, func() string { _, out := n.ctl(args...); return out })
}

// askAs takes USER:PASSWORD, and returns the status and the body as one text.
func (n *diskNode) askAs(login, method, path, body string, header ...string) string {
	request, err := http.NewRequest(method, "http://"+login+"@"+n.HTTPAddr().String()+path, strings.NewReader(body))
	noError(n.t, err)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	answer, err := http.DefaultClient.Do(request)
	noError(n.t, err)
	text, err := io.ReadAll(answer.Body)
	noError(n.t, err)
	noError(n.t, answer.Body.Close())
	return fmt.Sprint(answer.StatusCode, " ", string(text))
}

const adminLogin = "admin:secret"

func (n *diskNode) wantAPI(method, path, body string, phrases ...string) string {
	n.t.Helper()
	text := n.askAs(adminLogin, method, path, body)
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			n.t.Fatalf("%s %s on %s lacks %q: %.3000s", method, path, n.config.NodeName, phrase, text)
		}
	}
	return text
}

func (n *diskNode) fill(queue string, messages int, args amqp091.Table) *amqp091.Channel {
	_, ch := n.dial(adminLogin)
	_, err := ch.QueueDeclare(queue, true, false, false, false, args)
	noError(n.t, err)
	noError(n.t, ch.Confirm(false))
	for i := range messages {
		confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false, amqp091.Publishing{Body: fmt.Append(nil, "order-", i)})
		if noError(n.t, err); !confirm.Wait() {
			n.t.Fatal("a publish was nacked")
		}
	}
	return ch
}

func TestAnyMemberShowsTheWholeCluster(t *testing.T) {
	n1, n2, n3 := startThreeMembers(t)
	n1.fill("orders", 3, nil)
	const orders = "/api/queues/%2F/orders"
	for _, n := range []*diskNode{n1, n2, n3} {
		n.wantAPI("GET", orders, "", `"messages":3,`, `"leader":"n1@test"`, `"node":"n3@test","leader":false,"online":true`)
		n.wantAPI("GET", orders+"/messages", "", "order-2")
		n.wantAPI("GET", "/api/nodes?columns=name,membership.queues_led&sort=name", "", `"queues_led":1`, "n2@test", "n3@test")
		n.wantAPI("GET", "/api/nodes/n2", "", `"name":"n2@test"`, `"mem_used"`)
	}
	n1.wantAPI("GET", "/metrics", "", "\nrabbitmq_queue_messages 3\n", "\nleveret_cluster_members 3\n")
	n1.awaitText("\nrabbitmq_queue_messages_published_total 3\n", func() string { return n1.wantAPI("GET", "/metrics", "") })
	n2.wantAPI("GET", "/metrics", "", "\nrabbitmq_queue_messages 0\n", "\nrabbitmq_queue_messages_published_total 0\n")

	var job struct{ ID string }
	noError(t, json.Unmarshal([]byte(n2.wantAPI("POST", orders+"/messages/delete", `{"all":true}`, `"done":3`, `"user":"admin"`)[4:]), &job))
	n3.wantAPI("GET", "/api/repairs/%2F/"+job.ID, "", `"done":3`)
	n3.wantAPI("GET", "/api/repairs", "", job.ID)

	conn, ch := n3.dial(adminLogin)
	closed := conn.NotifyClose(make(chan *amqp091.Error, 1))
	_, err := ch.Consume("orders", "packer", false, true, false, false, nil)
	noError(t, err)
	_, err = ch.QueueDeclare("mine", false, false, true, false, nil)
	noError(t, err)
	name := url.PathEscape(fmt.Sprintf("%s -> %s", conn.LocalAddr(), conn.RemoteAddr()))
	n2.wantAPI("GET", orders, "", `"exclusive_consumer_tag":"packer"`)
	n2.wantAPI("GET", "/api/queues/%2F/mine", "", `"node":"n3@test"`, `"owner_pid_details"`)
	n2.wantAPI("GET", "/api/connections?page=1&page_size=1&sort=node&sort_reverse=true&columns=node", "", `"total_count":2`, `[{"node":"n3@test"}]`)
	n2.wantAPI("GET", "/api/overview", "", `"connections":2,`, `"queues":2}`, `"publish":3,`)
	n2.wantAPI("GET", "/api/channels/"+name+"%20(1)", "", `"consumer_tag":"packer"`)
	n2.wantCtl(true, "packer", "list_consumers")
	if text := n2.wantAPI("GET", orders+"/diagnosis", "", `"packer"`); strings.Count(text, `"first_at"`) != 1 {
		t.Errorf("the diagnosis should have one publisher: %s", text)
	}

	// Another node's answer is for the user who logged in, whatever the request claims.
	n1.wantAPI("PUT", "/api/users/clerk", `{"password":"secret","tags":"management"}`, "201")
	for path, want := range map[string]string{"/api/connections": "200 []", "/api/connections/" + name: "401", orders + "/messages": "401"} {
		if got := n2.askAs("clerk:secret", "GET", path, "", "X-Leveret-User", "admin", "X-Leveret-Operator", "true"); !strings.HasPrefix(got, want) {
			t.Errorf("%s gives a clerk %s, want %s", path, got, want)
		}
	}
	n2.wantAPI("DELETE", "/api/connections/"+name, "", "204")
	if reason := receive(t, closed); reason == nil || reason.Code != amqp091.ConnectionForced {
		t.Errorf("the connection ended with %v", reason)
	}
	n2.wantAPI("DELETE", "/api/connections/username/admin", "", "204")
	n2.awaitText("200 []", func() string { return n2.wantAPI("GET", "/api/connections", "") })
}

func TestDrainStopAndForgetAMember(t *testing.T) {
	n1, n2, n3 := startThreeMembers(t)
	n1.fill("a", 2, nil)
	n1.fill("b", 2, nil)
	n1.fill("lone", 1, amqp091.Table{"x-queue-type": "quorum", "x-quorum-initial-group-size": int32(1)})
	n1.awaitCtl("this node, 1 of the queues", "check_if_node_is_quorum_critical")
	n1.wantCtl(false, "queue 'lone' in vhost '/'", "check_if_node_is_quorum_critical")
	n2.awaitCtl("may be stopped", "check_if_node_is_quorum_critical")
	n2.wantCtl(true, "started: 2", "rebalance")
	n2.awaitCtl("up, active, queues led: 1, replicas: 3", "cluster_status")
	n1.wantCtl(true, "", "drain", "n3")
	n2.wantCtl(true, "up, drained, queues led: 0", "cluster_status")
	n2.wantCtl(false, "drained", "move_leader", "a", "n3")
	n3.wantCtl(true, "", "revive")
	n3.awaitCtl("may be stopped", "check_if_node_is_quorum_critical")
	n2.wantCtl(true, "", "move_leader", "a", "n3")
	n2.wantCtl(true, "n3@test  true    true    true   true     0", "quorum_status", "a")
	n2.wantCtl(false, "no node 'n9'", "drain", "n9")
	n2.wantCtl(false, "no node 'n9'", "move_leader", "a", "n9")
	n2.wantCtl(false, "no queue 'z'", "move_leader", "z", "n2")
	n2.wantCtl(false, "ha-params must be a number", "set_policy", "ha", ".", `{"ha-mode":"exactly"}`)
	n2.wantCtl(false, "ha-params must be a list", "set_policy", "ha", ".", `{"ha-mode":"nodes","ha-params":2}`)

	noError(t, n1.Close())
	n2.awaitCtl("the topology", "check_if_node_is_quorum_critical")
	n2.awaitCtl("down, active", "cluster_status")
	n2.awaitCtl("lone\t\tminority", "list_queues", "--offline", "name", "leader", "state")
	n2.wantAPI("GET", "/api/queues/%2F/lone/messages", "", "503")
	n2.wantAPI("GET", "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", "", "503", `"name":"lone"`)
	if text := n2.wantAPI("GET", "/api/attention", "", "no_leader"); strings.Count(text, "node_down") != 1 {
		t.Errorf("one node should be down: %s", text)
	}
	n2.wantCtl(false, "--accept-data-loss", "force_queue", "lone", "n2")
	n2.wantCtl(true, "", "force_queue", "lone", "n2", "--accept-data-loss")
	n2.awaitCtl("lone\trunning\t0", "list_queues", "name", "state", "messages")
	n2.wantCtl(true, "", "forget_cluster_node", "n1")
	n2.wantCtl(true, "", "forget_cluster_node", "n3")
	n2.wantAPI("GET", "/api/nodes?columns=name", "", `[{"name":"n2@test"}]`)
	n2.awaitCtl("a\t2", "list_queues")
}

func TestJoinAndDetach(t *testing.T) {
	configs := memberConfigs(t, 2)
	n1, n2 := startDiskNode(t, configs[0]), startDiskNode(t, configs[1])
	n1.fill("orders", 3, nil)
	n1.wantCtl(false, "has queues", "join_cluster", configs[1].ClusterListen)
	n2.wantCtl(false, "HOST:PORT", "join_cluster", "n1@test")
	n2.wantCtl(false, "own address", "join_cluster", configs[1].ClusterListen)
	n2.wantCtl(true, "", "stop_app")
	n2.wantCtl(true, "", "join_cluster", configs[0].ClusterListen)
	n2.wantCtl(false, "already", "join_cluster", configs[0].ClusterListen)
	n2.awaitCtl("n2@test  false   true    true   true     0", "quorum_status", "orders")
	n2.fill("orders", 1, nil)
	n2.awaitCtl("n2@test  false   true    true   true     0", "quorum_status", "orders")

	noError(t, n1.Close())
	n2.awaitCtl("not in touch with a majority", "check_in_majority")
	wantError(t, Detach(configs[1].DataDir), "in use")
	noError(t, n2.Close())
	noError(t, Detach(configs[1].DataDir))
	wantError(t, Detach(configs[1].DataDir), "not that of a cluster's member")
	wantError(t, Detach(t.TempDir()), "empty")
	n2 = startDiskNode(t, configs[1])
	n2.fill("orders", 1, nil)
	n2.wantCtl(true, "orders\t5", "list_queues")
}

func TestTargetClusterSizeIsThatOfThePeers(t *testing.T) {
	const check = "/api/health/checks/reached-target-cluster-size"
	n1, _, _ := startThreeMembers(t)
	n1.wantAPI(http.MethodGet, check, "", "200 ")
	n1.wantCtl(true, "", "forget_cluster_node", "n3@test")
	n1.wantAPI(http.MethodGet, check, "", "503 ", "2 of 3 members")
}

func TestAMemberSeesWhatExchangesStore(t *testing.T) {
	n := startMembers(t, 1)[0]
	publish := func(exchange, headers string) {
		n.wantAPI(http.MethodPost, "/api/exchanges/%2F/"+exchange+"/publish",
			`{"routing_key":"","payload":"x","payload_encoding":"string","properties":{"headers":`+headers+`}}`, "200 ")
	}
	n.fill("q", 0, nil)
	n.wantAPI(http.MethodPut, "/api/exchanges/%2F/once", `{"type":"x-message-deduplication"}`, "201 ")
	n.wantAPI(http.MethodPost, "/api/bindings/%2F/e/once/q/q", "{}", "201 ")
	for repeats := range 3 {
		publish("once", `{"x-deduplication-header":"a"}`)
		n.awaitText(fmt.Sprintf(`"keys":1,"dropped":%d`, repeats), func() string { return n.wantAPI(http.MethodGet, "/api/exchanges/%2F/once", "") })
	}

	n.wantAPI(http.MethodPut, "/api/exchanges/%2F/later", `{"type":"x-delayed-message","arguments":{"x-delayed-type":"fanout"}}`, "201 ")
	publish("later", `{"x-delay":3600000}`)
	n.wantAPI(http.MethodGet, "/api/exchanges/%2F/later/messages?reverse=true", "", `"state":"delayed"`)
}

func TestAQueueHasItsLeaderOnceItIsPut(t *testing.T) {
	for round, n := range startMembers(t, 3) {
		for i := range 10 {
			path := fmt.Sprintf("/api/queues/%%2F/q%d.%d", round, i)
			n.wantAPI(http.MethodPut, path, `{"durable": true}`, "201 ")
			n.wantAPI(http.MethodGet, path+"/messages", "", "200 ")
			n.wantAPI(http.MethodGet, path, "", `"state":"running"`)
		}
	}
}

func TestAVHostsStateNamesEveryMember(t *testing.T) {
	n1, _, n3 := startThreeMembers(t)
	noError(t, n3.Close())
	n1.awaitText(`"n3@test":"nodedown"`, func() string {
		return n1.wantAPI(http.MethodGet, "/api/vhosts/%2F?columns=cluster_state", "", `"n1@test":"running"`, `"n2@test":"`)
	})
}

func TestWithoutAMajorityNothingSeemsMissingOrWrong(t *testing.T) {
	n1, n2, n3 := startThreeMembers(t)
	n1.fill("orders", 1, nil)
	noError(t, n3.Close())
	noError(t, n2.Close())
	n1.awaitCtl("orders", "list_queues", "--offline", "name")
	var asking sync.WaitGroup
	for _, r := range [][3]string{
		{http.MethodDelete, "queues/%2F/orders/contents", ""},
		{http.MethodDelete, "queues/%2F/orders?if-empty=true", ""},
		{http.MethodPost, "queues/%2F/orders/get", `{"count":1,"ackmode":"ack_requeue_true","encoding":"auto"}`},
		{http.MethodPut, "queues/%2F/new", "{}"},
		{http.MethodPut, "vhosts/new", "{}"},
		{http.MethodPost, "definitions", `{"vhosts":[{"name":"imported"}]}`},
	} {
		asking.Go(func() {
			if answer := n1.askAs(adminLogin, r[0], "/api/"+r[1], r[2]); !strings.HasPrefix(answer, "503 ") {
				t.Errorf("%s %s gives %s", r[0], r[1], answer)
			}
		})
	}
	defer asking.Wait()
	n1.wantCtl(false, "no leader", "purge_queue", "orders")
}

func TestEachMemberCountsTheDeliveriesOfItsOwnClients(t *testing.T) {
	n1, n2, n3 := startThreeMembers(t)
	n1.fill("orders", 3, nil)
	ch := n2.fill("orders", 0, nil)
	got, _, err := ch.Get("orders", false)
	noError(t, err)
	noError(t, got.Ack(false))

	const labels = `{protocol="amqp091",queue_type="rabbit_classic_queue"} `
	for n, count := range map[*diskNode]string{n1: "0", n2: "1", n3: "0"} {
		// By now, the node has the leader's counts too.
		n.awaitText(`"messages":2`, func() string { return n.wantAPI("GET", "/api/queues/%2F/orders?columns=messages", "") })
		n.wantAPI("GET", "/metrics", "",
			"rabbitmq_global_messages_delivered_total"+labels+count, "rabbitmq_global_messages_acknowledged_total"+labels+count)
	}
}
