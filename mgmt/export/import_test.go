package export

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/auth/internaldb"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

func (n *node) wantLogin(name, password string) {
	n.t.Helper()
	if _, err := (internaldb.Backend{Directory: n.Topology}).LogIn(context.Background(), auth.Credentials{User: name, Password: password}); err != nil {
		n.t.Errorf("%s: %v", name, err)
	}
}

func TestSample(t *testing.T) {
	n := startNode(t)
	report := n.load(sample(t))
	wantLines(t, report.Notices,
		`"internal_cluster_id" is skipped`,
		`exchange "federation: orders -> shop-production:analytics:orders B" in vhost "shop" is skipped`,
		`queue "federation: orders`,
		`binding of exchange "orders" to exchange "federation:`, `binding of exchange "federation:`)
	if all := fmt.Sprint(report); strings.Contains(all, "secret") || strings.Contains(all, "hLJ84") {
		t.Errorf("the report holds a password or a hash: %s", all)
	}
	n.restart()
	n.wantLogin("admin", "admin-secret")
	n.wantLogin("shop-app", "shop-secret")
	n.wantLogin("monitor", "monitör-secret")

	// The export must say what the sample says, bar the entries that were skipped.
	r := reader{noticed: map[string]bool{}}
	want, err := r.document([]byte(sample(t)))
	n.must(err)
	got := n.export(Scope{})
	got.VHosts = got.VHosts[1:] // "/"
	for _, section := range keysOf(reflect.TypeFor[Document]()) {
		entries := func(d *Document) map[string]bool {
			all := map[string]bool{}
			if list := reflect.ValueOf(d).Elem().FieldByIndex(section.index); list.Kind() == reflect.Slice {
				for _, e := range list.Seq2() {
					if text := string(canonical(encode(e.Interface()))); !strings.Contains(text, "federation: ") && !strings.Contains(text, topology.ClusterID) {
						all[text] = true
					}
				}
			}
			return all
		}
		if !reflect.DeepEqual(entries(got), entries(want)) {
			t.Errorf("%s: got\n%v\nwant\n%v", section.name, entries(got), entries(want))
		}
	}
	if len(got.Queues) != 14 || len(got.Bindings) != 16 || n.GlobalText(topology.ClusterID) != "" {
		t.Errorf("there are %d queues, %d bindings and the id %q", len(got.Queues), len(got.Bindings), n.GlobalText(topology.ClusterID))
	}
	wantLines(t, n.load(sample(t)).Changes)
}

func TestEncodingsReadTheSame(t *testing.T) {
	text := strings.Replace(sample(t), "Order processing", "Aufträge 📦", 2)
	wide := func(order binary.AppendByteOrder) string {
		var b []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))) {
			b = order.AppendUint16(b, unit)
		}
		return string(b)
	}
	plain := startNode(t)
	plain.load(text)
	for name, variant := range map[string]string{
		"a byte-order mark": "\ufeff" + text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"),
		"blank lines": "\n \n" + strings.ReplaceAll(text, "\n", "\n\n"), "UTF-16LE": wide(binary.LittleEndian), "UTF-16BE": wide(binary.BigEndian),
	} {
		n := startNode(t)
		if n.load(variant); n.text() != plain.text() {
			t.Errorf("with %s: got %s", name, n.text())
		}
	}
}

func TestOldExports(t *testing.T) {
	hash := func(a auth.Algorithm) string {
		return base64.StdEncoding.EncodeToString([]byte(auth.NewPassword(a, "pw").Hash))
	}
	n := startNode(t)
	report := n.load(`{"rabbit_version": "3.5.7",
		"users": [{"name": "old", "password_hash": "` + hash(auth.MD5) + `", "tags": "administrator, extra"},
			{"name": "plain", "password": "pw", "tags": ""}, {"name": "none", "password_hash": "", "tags": [], "limits": []}],
		"vhosts": [{"name": "v", "limits": [], "metadata": {"description": "d", "tags": [], "default_queue_type": "undefined"}}],
		"policies": [{"vhost": "v", "name": "ha", "pattern": "^(?!amq\\.)", "definition": {"ha-mode": "exactly", "ha-params": 2}}],
		"queues": [{"name": "q", "vhost": "v", "arguments": []}, {"name": "amq.gen-x", "vhost": "v"},
			{"name": "typed", "vhost": "v", "type": "rabbit_quorum_queue", "arguments": {"x-queue-type": "undefined"}}],
		"exchanges": [{"name": "amq.rabbitmq.log", "vhost": "v", "type": "topic"}],
		"bindings": [{"source": "amq.topic", "vhost": "v", "destination": "amq.gen-x", "destination_type": "queue"},
			{"source": "amq.rabbitmq.log", "vhost": "v", "destination": "q", "destination_type": "queue"},
			{"source": "", "vhost": "v", "destination": "q", "destination_type": "queue", "routing_key": "q"}]}`)
	wantLines(t, report.Notices, `"none" has no password`, "ha-mode sets the number of replicas", `"amq.rabbitmq.log"`, `"amq.gen-x"`, "one of its ends", "does not log",
		"-1 on 1 quorum queue", "no type for 1 queue")
	n.wantLogin("old", "pw")
	n.wantLogin("plain", "pw")
	v := n.VHost("v")
	if tags := n.User("old").Tags; !reflect.DeepEqual(tags, []string{"administrator", "extra"}) {
		t.Errorf("the tags are %q", tags)
	}
	if q := v.FindQueue("q").Info(); !q.Durable || q.Type != setting.Classic || len(q.Policy.Definition) != 2 {
		t.Errorf("the queue is %+v", q)
	}
	if kind := v.FindQueue("typed").Info().Type; kind != setting.Quorum {
		t.Errorf("the typed queue is %s", kind)
	}
	n.load(`{"rabbit_version": "3.13.7", "users": [{"name": "new", "password_hash": "` + hash(auth.SHA256) + `"}]}`)
	n.wantLogin("new", "pw")
	wantLines(t, n.load(`{"users": [{"name": "plain", "password": "pw", "tags": []}]}`).Changes)
	wantLines(t, n.load(`{"users": [{"name": "short", "password_hash": "`+hash(auth.MD5)+`"}]}`).Notices, `user "short" cannot log in`)
}

func TestAFailedImportNamesItsEntryAndChangesNothing(t *testing.T) {
	n := startNode(t)
	n.load(sample(t))
	before := n.text()
	// Each file first adds and changes some of every kind.
	file := func(section, faulty string) string {
		sections := map[string]string{
			"users":             `{"name": "admin", "password": "hunter2", "tags": []}`,
			"vhosts":            `{"name": "new"}`,
			"permissions":       `{"user": "admin", "vhost": "shop", "configure": "", "write": "", "read": ""}`,
			"topic_permissions": `{"user": "admin", "vhost": "shop", "exchange": "x", "write": "", "read": ""}`,
			"global_parameters": `{"name": "cluster_name", "value": "other"}`,
			"parameters":        `{"vhost": "shop", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 1}}`,
			"policies":          `{"vhost": "shop", "name": "p", "pattern": "", "definition": {"max-length": 0}}`,
			"exchanges":         `{"vhost": "shop", "name": "x", "type": "topic"}`,
			"queues":            `{"vhost": "shop", "name": "q"}`,
			"bindings":          `{"vhost": "shop", "source": "orders", "destination": "unrouted", "destination_type": "queue"}`,
		}
		var all []string
		for name, entries := range sections {
			if name == section {
				entries += "," + faulty
			}
			all = append(all, fmt.Sprintf("%q: [%s]", name, entries))
		}
		return "{" + strings.Join(all, ",") + "}"
	}
	for _, tc := range []struct{ section, entry, want string }{
		{"users", `{"name": "u", "password_hash": "hunter2!"}`, `user "u": "password_hash" is not base64`},
		{"users", `{"name": "u", "password": "hunter2", "password_hash": "AAAA"}`, "not both"},
		{"users", `{"name": "u", "password": ["hunter2"]}`, `"password" must be a string, not a list`},
		{"users", `{"name": "u", "passwort": "hunter2"}`, `did you mean "password"?`},
		{"users", `{"name": "u", "password": "hunter2", "hashing_algorithm": "bcrypt"}`, "the hashing algorithm must be"},
		{"users", `{"name": "u", "limits": {"max-queues": 1}}`, `no limit "max-queues"`},
		{"users", `{"name": "admin", "password": "hunter22", "tags": []}`, `users[0] defines it otherwise: password`},
		{"users", `{"name": "u", "limits": {"max-channels": 12.0}}`, `"max-channels" must be an integer, not 12.0`},
		{"users", `{"name": "u", "limits": {"max-channels": "n/a"}}`, `must be an integer, not "n/a"`},
		{"users", `"u"`, "an object is needed, not a string"},
		{"vhosts", `{"name": "v", "metadata": {"default_queue_type": "fast"}}`, `vhost "v": the default queue type`},
		{"permissions", `{"user": "nobody", "vhost": "shop", "configure": "", "write": "", "read": ""}`, "no user 'nobody'"},
		{"permissions", `{"user": "admin", "vhost": "new", "configure": "(", "write": "", "read": ""}`, "the configure pattern"},
		{"permissions", `{"user": "admin", "vhost": "new", "configure": "", "write": ""}`, `"read" is missing`},
		{"parameters", `{"vhost": "shop", "component": "what", "name": "n", "value": {"uri": "amqp://u:hunter2@"}}`, "component what not found"},
		{"parameters", `{"vhost": "shop", "component": "shovel", "name": "n", "value": {"src-uri": "u:hunter2@"}}`, "src-uri must be an amqp://"},
		{"parameters", `{"vhost": "new", "component": "vhost-limits", "name": "limits", "value": {"max-cats": 1}}`, `no limit "max-cats"`},
		{"parameters", `{"vhost": "new", "component": "operator_policy", "name": "o", "value": {"pattern": ""}}`, `"definition" is missing`},
		{"policies", `{"vhost": "new", "name": "p", "pattern": "", "definition": {"max-size": 1}}`, `policy "p" in vhost "new": Validation failed`},
		{"policies", `{"vhost": "new", "name": "p", "pattern": "", "apply_to": "all", "definition": {"expires": 1}}`, `did you mean "apply-to"?`},
		{"exchanges", `{"vhost": "new", "name": "x", "type": "x-odd"}`, `exchange "x" in vhost "new": unknown exchange type`},
		{"queues", `{"vhost": "gone", "name": "q"}`, "no vhost 'gone'"},
		{"queues", `{"name": "q"}`, "must be imported into a vhost"},
		{"queues", `{"vhost": "new", "name": ""}`, "1 to 255 bytes"},
		{"queues", `{"vhost": "new", "name": "` + strings.Repeat("q", 256) + `"}`, "1 to 255 bytes"},
		{"queues", `{"vhost": "new", "durable": "yes", "name": "q"}`, `queue "q" in vhost "new": "durable" must be true or false, not a string`},
		{"queues", `{"vhost": "new", "name": "q", "argumnets": {}}`, `did you mean "arguments"?`},
		{"queues", `{"vhost": "new", "name": "q", "name": "r"}`, `"name" is given twice`},
		{"queues", `{"vhost": "new", "name": "q", "arguments": {"x-message-ttl": "1"}}`, "invalid arg 'x-message-ttl'"},
		{"bindings", `{"vhost": "shop", "source": "x", "destination": "gone", "destination_type": "queue"}`, "no queue 'gone'"},
		{"bindings", `{"vhost": "shop", "source": "x", "destination": "q", "destination_type": "q"}`, `"queue" or "exchange"`},
	} {
		for _, dryRun := range []bool{true, false} {
			_, err := Import(n.Topology, []byte(file(tc.section, tc.entry)), Options{DryRun: dryRun})
			if text := fmt.Sprint(err); !strings.Contains(text, tc.section+"[1], ") || !strings.Contains(text, tc.want) || strings.Contains(text, "hunter") {
				t.Errorf("%s: got %v, want %s", tc.entry, err, tc.want)
			}
		}
		if n.text() != before {
			t.Fatalf("%s changed the node to %s", tc.entry, n.text())
		}
	}
	if n.restart(); n.text() != before {
		t.Fatalf("after a restart the node has %s", n.text())
	}
	if changes := n.load(file("", "")).Changes; len(changes) != 10 {
		t.Errorf("with no fault the changes are %q", changes)
	}
}

func TestAPowerCutLeavesAllOrNothing(t *testing.T) {
	const count = 1000 // of 4 kB each, which is several commits' worth
	var queues []string
	for i := range count {
		queues = append(queues, fmt.Sprintf(`{"vhost": "/", "name": "%d", "arguments": {"note": "%04000d"}}`, i, i))
	}
	n, done := startNode(t), make(chan error, 1)
	go func() {
		_, err := Import(n.Topology, []byte(`{"users": [{"name": "u"}], "queues": [`+strings.Join(queues, ",")+`]}`), Options{})
		done <- err
	}()
	for finished := false; !finished; {
		finished = len(done) > 0
		after := &node{t: t, disk: n.disk.CrashClone(vfs.CrashCloneCfg{})}
		after.open()
		got, hasUser := len(after.VHost("/").Queues()), after.User("u") != nil
		if after.close(); hasUser != (got == count) || got != count && (got != 0 || finished) {
			t.Errorf("%d queues are left; the user is too: %t; the import had returned: %t", got, hasUser, finished)
		}
	}
	n.must(<-done)
}

func TestFaultsOfTheWholeFile(t *testing.T) {
	n := startNode(t)
	for text, want := range map[string]string{
		" \r\n":                          "empty",
		"[]":                             "an object is needed, not a list",
		"{\n \"ü\": [1,\n\t 2,]}":        "line 3, column 5: a comma may not come before ]",
		"// mine\n{}":                    "line 1, column 1: JSON has no comments",
		"```json\n{}\n```":               "column 1: ``` is a code fence",
		`{"a": NaN}`:                     "column 7: JSON has no NaN",
		`{"a": -Infinity}`:               "JSON has no Infinity",
		`{“a”: 1}`:                       "the character '“' (U+201C) cannot stand here",
		"{\u00a0}":                       "(U+00A0)",
		`{"password": Zebra}`:            "column 14: invalid character looking for",
		`{"users": [`:                    "unexpected end",
		`{"password": "a\Z"}`:            "column 17: invalid character in string escape",
		`{"queus": []}`:                  `did you mean "queues"?`,
		`{"Users": []}`:                  `did you mean "users"?`,
		`{"queues": {}}`:                 `"queues" must be a list, not an object`,
		`{"queues": [], "queues": [{}]}`: `"queues" is given twice`,
	} {
		if _, err := Import(n.Topology, []byte(text), Options{}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	report := n.load(`{"plugins": [], "queues": [{"vhost": "/", "name": "a", "node": "x"}, {"vhost": "/", "name": "b", "node": "x"}]}`)
	wantLines(t, report.Notices, `"node" in queues`, `"plugins" in the top level`)
}

func TestDryRunGivesTheDifference(t *testing.T) {
	n := startNode(t)
	n.load(sample(t))
	before := n.text()
	edited := strings.NewReplacer(`"max-length": 500000`, `"max-length": 5`, `"max-channels": 200`, `"max-channels": 2`, "hLJ8", "AAAA",
		"admin-secret@127.0.0.1:25200/analytics", "other@127.0.0.1", `"orders.dead"`, `"orders.lost"`, `"x-max-priority": 5`, `"x-max-priority": 9`,
		`"max-queues": 1000`, `"max-queues": 2`).Replace(sample(t))
	dry, err := Import(n.Topology, []byte(edited), Options{DryRun: true})
	n.must(err)
	want := []string{
		`change user "admin": password_hash`, `change user "shop-app": limits {"max-channels":200} -> {"max-channels":2}`,
		`change policy "orders-limits" in vhost "shop": definition {"max-length":500000,"overflow":"reject-publish"} -> {"max-length":5,"overflow":"reject-publish"}`,
		`change "shovel" parameter "export-orders" in vhost "shop": value`, `add queue "orders.lost" in vhost "shop"`,
		`add binding of exchange "orders.dlx" to queue "orders.lost" with key "dead" in vhost "shop"`,
		`change vhost "shop": limits {"max-connections":500,"max-queues":1000} -> {"max-connections":500,"max-queues":2}`,
	}
	if !reflect.DeepEqual(dry.Changes, want) || n.text() != before {
		t.Errorf("the changes are\n%s\nand the node has %s", strings.Join(dry.Changes, "\n"), n.text())
	}
	if !strings.Contains(fmt.Sprint(dry.Notices), `queue "orders.shipping" in vhost "shop" exists and is kept as it is`) {
		t.Errorf("the notices are %q", dry.Notices)
	}
	if done := n.load(edited); !reflect.DeepEqual(done, dry) {
		t.Errorf("the import did %v", done)
	}
	wantLines(t, n.load(edited).Changes)
	if priority := n.VHost("shop").FindQueue("orders.shipping").Settings()["max-priority"].Value; priority != int64(5) {
		t.Errorf("the kept queue has the priority %v", priority)
	}
}

func TestQueueLimitYieldsOnlyToTheFilesOwn(t *testing.T) {
	n := startNode(t)
	file := func(limit int, queue string) string {
		return fmt.Sprintf(`{"vhosts": [{"name": "/", "limits": {"max-queues": %d}}], "queues": [{"vhost": "/", "name": %q}]}`, limit, queue)
	}
	n.load(file(0, "a"))
	if _, err := Import(n.Topology, []byte(file(0, "b")), Options{}); !strings.Contains(fmt.Sprint(err), "queue limit") {
		t.Errorf("under the limit in force: %v", err)
	}
	n.load(file(2, "b"))
	if s, _ := n.VHostSettings("/"); s.Limits[auth.MaxQueues] != 2 || len(n.VHost("/").Queues()) != 2 {
		t.Errorf("the node has %s", n.text())
	}
}

func TestANewVHostsLimitsAreAdded(t *testing.T) {
	got := startNode(t).load(`{"vhosts":[{"name":"new","limits":{"max-queues":7}}]}`).Changes
	if want := []string{`add vhost "new"`, `add limits {"max-queues":7} to vhost "new"`}; !reflect.DeepEqual(got, want) {
		t.Errorf("the changes are %q, want %q", got, want)
	}
}

func TestAChangeDuringTheApprovalRefusesTheImport(t *testing.T) {
	n := startNode(t)
	const file = `{"policies": [{"vhost": "/", "name": "p", "pattern": "", "definition": {"max-length": 1}}]}`
	_, err := Import(n.Topology, []byte(file), Options{Approve: func(Report) error {
		n.load(strings.Replace(file, "1}", "500}", 1))
		return nil
	}})
	if !errors.Is(err, ErrOtherDifference) || !strings.Contains(n.text(), `"max-length":500`) {
		t.Errorf("got %v, and the node has %s", err, n.text())
	}
}
