package ctl

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/broker"
)

func TestListsShowClients(t *testing.T) {
	overBothTransports(t, func(t *testing.T, n node) {
		c := n.dial("guest:guest", "/", "billing-1")
		_, err := c.QueueDeclare("mine", false, false, true, false, nil)
		must(t, err)
		must(t, c.Qos(1, 0, false))
		_, err = c.Consume("mine", "worker", false, true, false, false, amqp.Table{"x-priority": 2})
		must(t, err)
		for range 3 {
			must(t, c.Publish("", "mine", false, false, amqp.Publishing{Body: []byte("12345")}))
		}
		n.eventually("mine\t3\t2\t1\t15\t1\tworker\n", "-s", "list_queues",
			"name", "messages", "messages_ready", "messages_unacknowledged", "message_bytes", "consumers", "exclusive_consumer_tag")

		peer := port(c.conn.LocalAddr())
		n.prints("Listing connections ...\nuser\tpeer_host\tpeer_port\tstate\nguest\t127.0.0.1\t"+peer+"\trunning\n", "list_connections")
		// The Java client's tests read this one.
		n.prints("pid\tpeer_port\tclient_properties\n<leveret@test.….0>\t"+peer+"\t[…{\"connection_name\",\"billing-1\"}…]\n",
			"list_connections", "-q", "pid", "peer_port", "client_properties")
		n.prints("{0,9,1}\t1\tfalse\t/\n", "-s", "list_connections", "protocol", "channels", "ssl", "vhost")

		connection := n.prints("<…>\n", "-s", "list_connections", "pid")
		channel := strings.TrimSuffix(connection, "0>\n") + "1>"
		n.prints(connection, "-s", "list_queues", "owner_pid")
		n.prints(connection, "-s", "list_channels", "connection")
		n.prints("Listing channels ...\npid\tuser\tconsumer_count\tmessages_unacknowledged\n"+channel+"\tguest\t1\t1\n", "list_channels")
		n.prints("Listing consumers in vhost / ...\nqueue_name\tchannel_pid\tconsumer_tag\tack_required\tprefetch_count\tactive\targuments\n"+
			"mine\t"+channel+"\tworker\ttrue\t1\ttrue\t[{\"x-priority\",2}]\n", "list_consumers")
	})
}

// A field that the API lacks or renames would otherwise print as an empty column.
func TestEveryColumnHasAValue(t *testing.T) {
	n := startNode(t, broker.Config{})
	n.prints("", "-q", "set_policy", "p", ".", `{"max-length":5}`)
	n.prints("", "-q", "set_operator_policy", "o", ".", `{"max-length":5}`)
	c := n.dial("guest:guest", "/", "")
	_, err := c.QueueDeclare("q", false, false, true, false, nil)
	must(t, errors.Join(err, c.QueueBind("q", "key", "amq.topic", false, nil)))
	_, err = c.Consume("q", "tag", false, true, false, false, nil)
	must(t, err)
	faulty := n.dial("guest:guest", "/", "faulty")
	must(t, faulty.Publish("amq.direct", "lost", false, false, amqp.Publishing{}))
	if _, err := faulty.QueueDeclarePassive("absent", false, false, false, false, nil); err == nil {
		t.Fatal("an absent queue was found")
	}
	must(t, faulty.conn.Close())
	n.prints("…", "replay_messages", "q")
	n.prints("", "-q", "set_parameter", "shovel", "s",
		`{"src-uri":"amqp://","src-queue":"absent","src-predeclared":true,"dest-uri":"amqp://","dest-exchange":"x","dest-exchange-key":"k","reconnect-delay":0}`)
	n.prints("", "-q", "set_parameter", "federation-upstream", "a", `{"uri":"amqp:///absent","reconnect-delay":600}`)
	n.prints("", "-q", "set_policy", "federate", "amq.fanout", `{"federation-upstream":"a"}`, "--priority", "1")
	n.eventually("terminated\nterminated\n", "-s", "list_links", "state")
	empty := map[string]string{
		"list_links":         "target",
		"shovel_status":      "source_exchange source_exchange_key destination_queue",
		"federation_status":  "queue upstream_queue",
		"list_repairs":       "reason",
		"list_queues":        "head_message_timestamp disk_reads pid exclusive_consumer_pid",
		"list_vhosts":        "description",
		"list_feature_flags": "doc_url",
		"list_connections":   "ssl_protocol ssl_key_exchange ssl_cipher ssl_hash peer_cert_subject peer_cert_issuer peer_cert_validity container_id",
	}
	for _, v := range rabbitmqctl.verbs() {
		if v.args != columnArgs {
			continue
		}
		var rows []fields
		must(t, json.Unmarshal([]byte(n.prints("[\n{…", append([]string{v.name, "--formatter", "json"}, v.words...)...)), &rows))
		blank := slices.DeleteFunc(slices.Clone(v.words), func(name string) bool { return rows[len(rows)-1][name] != "" })
		if got := strings.Join(blank, " "); got != empty[v.name] {
			t.Errorf("%s leaves %q empty, want %q", v.name, got, empty[v.name])
		}
	}
}

func TestPurgeAndDeleteWithMessages(t *testing.T) {
	overBothTransports(t, func(t *testing.T, n node) {
		c := n.dial("guest:guest", "/", "")
		_, err := c.QueueDeclare("a/b", true, false, false, false, nil)
		must(t, err)
		fill := func() {
			must(t, errors.Join(c.Publish("", "a/b", false, false, amqp.Publishing{}), c.Publish("", "a/b", false, false, amqp.Publishing{})))
			n.eventually("2\n", "-s", "list_queues", "messages")
		}
		fill()
		n.fails(exitUsage, "Error: …not empty…", "delete_queue", "a/b", "--if-empty")
		n.prints("", "-q", "purge_queue", "a/b")
		n.prints("0\n", "-s", "list_queues", "messages")
		_, err = c.Consume("a/b", "tag", false, false, false, false, nil)
		must(t, err)
		n.fails(exitUsage, "Error: …in use…", "delete_queue", "a/b", "--if-unused")
		must(t, c.Cancel("tag", false))
		fill()
		n.prints("Queue was successfully deleted with 2 ready messages\n", "-q", "delete_queue", "a/b")
		n.prints("", "-s", "list_queues")
	})
}

func TestClosingConnections(t *testing.T) {
	overBothTransports(t, func(t *testing.T, n node) {
		n.prints("", "-q", "add_vhost", "shop")
		n.prints("", "-q", "add_user", "ann", "secret")
		n.prints("", "-q", "set_permissions_globally", "ann", "", "", "")
		first := n.dial("guest:guest", "/", "")
		pid := strings.TrimSpace(n.prints("<…>\n", "-s", "list_connections", "pid"))
		second, third := n.dial("guest:guest", "/", ""), n.dial("guest:guest", "/", "")
		anns, inShop := n.dial("ann:secret", "/", ""), n.dial("ann:secret", "shop", "")

		n.prints("Closing connection "+pid+`, reason: go\naway...`+"\n", "close_connection", pid, "go\naway")
		first.wantClosed(t, "go away")
		n.prints("…There is no such connection…", "close_connection", pid, "again")
		n.fails(exitData, "Error: 12 is not the pid or name of a connection…", "close_connection", "12", "why")
		n.prints("", "-q", "close_connection", fmt.Sprintf("%s -> %s", second.conn.LocalAddr(), n.AMQPAddr()), "by name")
		second.wantClosed(t, "by name")

		n.prints("Closing all connections in vhost shop, reason: shut...\nClosed 1 connections\n", "close_all_connections", "-p", "shop", "shut")
		inShop.wantClosed(t, "shut")
		n.prints("Closing connections of user ann, reason: left...\n", "close_all_user_connections", "ann", "left")
		anns.wantClosed(t, "left")
		n.prints(port(third.conn.LocalAddr())+"\n", "-s", "list_connections", "peer_port")

		n.dial("guest:guest", "/", "")
		n.dial("ann:secret", "shop", "")
		n.prints("Closed 1 connections\n", "-q", "close_all_connections", "--limit", "1", "one")
		n.prints("Closed 2 connections\n", "-q", "close_all_connections", "--global", "all")
		n.prints("", "-s", "list_connections")
		n.dial("guest:guest", "/", "")
		n.dial("guest:guest", "/", "")
		n.prints("Closed 2 connections\n", "-q", "close_all_connections", "--per-connection-delay", "1", "slowly")
		n.prints("", "-s", "list_connections")
	})
}

func TestANameIsNoFormulaInASpreadsheet(t *testing.T) {
	n := startNode(t, broker.Config{})
	ch := n.dial("guest:guest", "/", "formulas")
	for _, name := range []string{"=1+1", "+1", "-1", "@SUM(A1)", " =1", "＝1"} {
		_, err := ch.QueueDeclare(name, true, false, false, false, nil)
		must(t, err)
		n.prints(`"'`+name+"\",\"0\"\n", "-s", "list_queues", "name", "messages", "--formatter", "csv")
		n.prints("[\n{\"name\":\""+name+"\"}\n]\n", "list_queues", "name", "--formatter", "json")
		_, err = ch.QueueDelete(name, false, false, false)
		must(t, err)
	}
}

func TestNamesStayText(t *testing.T) {
	n := startNode(t, broker.Config{})
	const name, shown = "a\t9\nb\x1b[2J\u009b\u2028\u202e\"é", `a\t9\nb\x1b[2J\u009b\u2028\u202e"é`
	_, err := n.dial("guest:guest", "/", name).QueueDeclare("q", true, false, false, false, amqp.Table{name: name})
	must(t, err)
	n.prints(`Adding user "`+shown+"\" ...\nDone…", "add_user", name, "secret")
	n.prints(shown+"\t[]\nguest\t[administrator]\n", "-s", "list_users")
	n.prints(`"`+strings.ReplaceAll(shown, `"`, `""`)+"\",\"[]\"\n\"guest\"…", "-s", "list_users", "--formatter", "csv")
	n.fails(exitSoftware, `Error: User "`+shown+"\" already exists\n", "add_user", name, "secret")
	var users []struct{ User string }
	if must(t, json.Unmarshal([]byte(n.prints("…", "list_users", "--formatter", "json")), &users)); users[0].User != name {
		t.Errorf("JSON gives the name as %q", users[0].User)
	}
	for _, line := range []string{
		"-s list_connections client_properties", "-s list_queues arguments", "export_definitions -",
	} {
		out := strings.TrimSuffix(n.prints("…é…", strings.Fields(line)...), "\n")
		if strings.ContainsAny(out, "\t\n\x1b\u009b\u2028\u202e") {
			t.Errorf("%s prints %q", line, out)
		}
	}
	n.fails(exitData, "Error: argument 2 is not UTF-8\n", "add_user", "latin", "caf\xe9")
}

func TestPasswordInputs(t *testing.T) {
	n := startNode(t, broker.Config{})
	hashes := []string{strings.TrimSpace(n.prints("…", "-q", "hash_password", "sésame"))}
	for _, a := range []auth.Algorithm{auth.SHA512, auth.MD5} {
		hashes = append(hashes, base64.StdEncoding.EncodeToString([]byte(auth.NewPassword(a, "sésame").Hash)))
	}
	for i, hash := range hashes {
		n.stdin = hash + "\n"
		n.prints("", "-q", "add_user", fmt.Sprint(i), "--pre-hashed-password")
		n.stdin = "\uFEFFsésame\r\nmore\r\n"
		n.prints("Success\n", "-q", "authenticate_user", fmt.Sprint(i))
	}
}

func TestExportToAFile(t *testing.T) {
	n, dir := startNode(t, broker.Config{}), t.TempDir()
	file := filepath.Join(dir, "definitions.json")
	must(t, os.WriteFile(file, []byte("old"), 0o644))
	n.prints("", "-q", "import_definitions", "testdata/shop.json")
	n.prints(`Exporting definitions in JSON to a file at "`+file+"\" ...\n", "export_definitions", file)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the export is not private: %v, %v", info, err)
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("the folder holds %v", left)
	}
	other := startNode(t, broker.Config{})
	other.prints("", "-q", "import_definitions", file)
	other.prints("orders\tcap\n", "-s", "list_queues", "name", "policy")
	n.fails(exitData, "Error: cannot write …", "export_definitions", filepath.Join(dir, "absent", "x.json"))
	n.fails(exitData, "Error: --format must be json\n", "export_definitions", file, "--format", "erlang")
}

func TestNoticesGoToStandardError(t *testing.T) {
	n := startNode(t, broker.Config{})
	n.stdin = `{"policies":[{"vhost":"/","name":"ha","pattern":".","definition":{"ha-mode":"all","max-length":1}}]}`
	n.want(outcome{0, "", "Notice: …ha…"}, "-q", "import_definitions")
	if out := n.want(outcome{0, "{…}\n", "Left out: ha-mode …"}, "export_definitions", "-", "--for-rabbitmq"); strings.Contains(out.stdout, "ha-mode") {
		t.Errorf("the export holds what was left out: %s", out.stdout)
	}
}

func TestStopAndStart(t *testing.T) {
	n := startNode(t, broker.Config{})
	n.prints("", "-q", "import_definitions", "testdata/shop.json")
	n.fails(exitUsage, "Error: stop_app needs --data-dir…", "stop_app", "--url", n.url("guest:guest"))
	c := n.dial("guest:guest", "/", "")
	n.prints("Stopping rabbit application on node leveret@test ...\n", "stop_app")
	c.wantClosed(t, "")
	n.prints("", "-q", "stop_app")
	n.prints("Ping succeeded\n", "-q", "ping")
	n.fails(exitUnavailable, "Error: RabbitMQ on node leveret@test is not running…", "check_running")
	n.prints("…is not running…", "-q", "is_running")
	n.fails(exitUsage, "Error: this command requires the node to be running…start_app…", "list_queues")
	n.fails(exitTimeout, "Error: …has not started after 1s\n", "await_startup", "-t", "1")

	waited := make(chan outcome)
	go func() { waited <- n.run("await_startup", "-t", "20") }()
	n.prints("Starting node leveret@test ...\n", "start_app")
	if got := <-waited; got != (outcome{}) {
		t.Errorf("await_startup: %+v", got)
	}
	n.prints("orders\t0\n", "-s", "list_queues")
}

func TestAwaitStartupOfANodeYetToCome(t *testing.T) {
	s, waited := shell{t: t, tool: Ctl, dataDir: t.TempDir()}, make(chan outcome)
	s.fails(exitUnavailable, "Error: cannot reach a node at "+s.dataDir+": …--data-dir…", "ping")
	go func() { waited <- s.run("await_startup", "-t", "20") }()
	startNode(t, broker.Config{DataDir: s.dataDir})
	if got := <-waited; got != (outcome{}) {
		t.Errorf("await_startup: %+v", got)
	}
}

func TestDiskLimitRelativeToMemory(t *testing.T) {
	n := startNode(t, broker.Config{})
	n.prints("Setting disk free limit on leveret@test to 1000000 times the total RAM ...\n", "set_disk_free_limit", "mem_relative", "1000000")
	n.fails(exitUnavailable, "Error: Free disk space alarm…", "check_alarms")
	n.fails(exitData, "Error: the factor must be…", "set_disk_free_limit", "mem_relative", "-1")
	n.fails(exitUsage, "Error: mem_relative measures this machine's…", "set_disk_free_limit", "mem_relative", "1", "--url", n.url("guest:guest"))
}

func TestDiagnosticsChangesNothing(t *testing.T) {
	n := startNode(t, broker.Config{})
	n.tool = diagnostics
	n.prints("Ping succeeded\n", "-q", "ping")
	n.prints("/\n", "-s", "list_vhosts")
	n.fails(exitUsage, "Error: Command 'delete_vhost' not found.\nIt is a command of rabbitmqctl.\n", "delete_vhost", "/")
}

func TestPluginsNeedNoNode(t *testing.T) {
	s := shell{t: t, tool: plugins, dataDir: t.TempDir()}
	const unchanged = "Plugin configuration unchanged.\n"
	s.prints("rabbitmq_management is built in, and always on.\n"+unchanged, "enable", "--offline", "rabbitmq_management")
	s.prints(unchanged, append([]string{"-q", "-n", "rabbit@anywhere", "set"}, builtIn...)...)
	s.prints(unchanged, "disable", "rabbitmq_mqtt")
	s.prints(unchanged, "-q", "enable", "rabbitmq_delayed_message_exchange", "rabbitmq_message_deduplication")
	s.fails(exitSoftware, "Error: rabbitmq_stream is for the stream protocol…", "enable", "rabbitmq_prometheus", "rabbitmq_stream")
	s.fails(exitSoftware, "Error: rabbitmq_mqtt is not built into Leveret, which loads no plugins\n…", "set", "rabbitmq_mqtt")
	s.fails(exitSoftware, "Error: rabbitmq_management is built into Leveret, and cannot be disabled\n", "disable", "rabbitmq_management")
	s.fails(exitUsage, "Error: not enough arguments…", "enable")
	s.prints("Plugin rabbitmq_prometheus is enabled\n", "is_enabled", "rabbitmq_prometheus")
	s.fails(exitUnavailable, "Error: rabbitmq_mqtt is not built…", "is_enabled", "rabbitmq_mqtt")
	s.prints("rabbitmq_management\nrabbitmq_management_agent\n", "list", "-e", "-m", "mq_manage")
	s.prints("", "list", "-E", "-m")
	s.prints("[e*] rabbitmq_prometheus  … 4.2.0\n", "-q", "list", "prom")
}

func TestASpellingHasOneShape(t *testing.T) {
	for _, tool := range []Tool{Ctl, diagnostics, plugins} {
		takesValue := map[string]bool{"-": false}
		for _, o := range tool.options() {
			for _, spelling := range []string{"--" + o.name, "-" + o.short} {
				if was, seen := takesValue[spelling]; seen && spelling != "-" && was != (o.value != "") {
					t.Errorf("%s: %s takes a value for only some verbs", tool, spelling)
				}
				takesValue[spelling] = o.value != ""
			}
		}
		for _, v := range tool.verbs() {
			shell{t: t, tool: tool}.prints("Usage: "+tool.synopsis(v)+"\n…", "help", v.name)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestLostOutputIsAFailure(t *testing.T) {
	n := startNode(t, broker.Config{})
	for _, line := range []string{"export_definitions -", "-s list_users"} {
		var stderr strings.Builder
		args := append(strings.Fields(line), "--data-dir", n.dataDir)
		if status := Ctl.Run(args, Environment{Stdout: fullDisk{}, Stderr: &stderr}); status != exitSoftware || stderr.String() != "Error: no space left\n" {
			t.Errorf("%s: status %d, %q", line, status, &stderr)
		}
	}
}

func TestADeletionCountsParkedMessages(t *testing.T) {
	overBothTransports(t, func(t *testing.T, n node) {
		c := n.dial("guest:guest", "/", "")
		_, err := c.QueueDeclare("k", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
		must(t, errors.Join(err, c.Qos(1, 0, false), c.Publish("", "k", false, false, amqp.Publishing{})))
		deliveries, err := c.Consume("k", "tag", false, false, false, false, nil)
		must(t, err)
		for range 21 {
			must(t, (<-deliveries).Reject(true))
		}
		n.eventually("1\n", "-s", "list_queues", "messages_parked")
		n.prints("Queue was successfully deleted with 0 ready messages, 1 parked\n", "-q", "delete_queue", "k")
	})
}
