package ctl

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leveret/leveret/broker"
)

// closedAddress returns an address that was this test's a moment ago.
func closedAddress(t *testing.T) net.Addr {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, l.Close())
	return l.Addr()
}

// mock returns a shell whose node is a handler.
func mock(t *testing.T, handle http.HandlerFunc) shell {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return shell{t: t, tool: Ctl, env: map[string]string{"LEVERET_URL": server.URL}}
}

func TestErrorsHideTheURLsPassword(t *testing.T) {
	n := startNode(t, broker.Config{})
	for _, tc := range []struct {
		status       int
		line, stderr string
	}{
		{exitNoPermission, "list_users --url " + n.url("guest:hunter2"), "…refused the request…"},
		{exitUnavailable, fmt.Sprintf("list_users --url http://guest:hunter2@%s", closedAddress(t)), "…cannot reach…"},
		{exitUsage, "list_users --url " + n.url("guest:hunter2%zz"), "…the URL must look like…"},
		{exitUsage, "list_users --url " + n.url("127.0.0.1:1/hunter2"), "…the URL must look like…"},
		{exitUsage, "list_users --url " + n.url("127.0.0.1:1#hunter2"), "…the URL must look like…"},
		{exitUsage, "list_users --url " + n.url("127.0.0.1:1?hunter2"), "…the URL must look like…"},
		{exitUsage, "list_users --url guest:hunter2@127.0.0.1:1", "…the URL must look like…"},
		{exitUsage, "list_users --ulr=" + n.url("guest:hunter2"), "…invalid option --ulr;…"},
		{exitUsage, n.url("guest:hunter2") + " list_users", "…no command was given…"},
		{exitUsage, "list_queues " + n.url("guest:hunter2"), "…not supported…"},
	} {
		if stderr := n.fails(tc.status, tc.stderr, strings.Fields(tc.line)...); strings.Contains(stderr, "hunter2") {
			t.Errorf("%s shows the password: %s", tc.line, stderr)
		}
	}
}

func TestWhichNodeIsChosen(t *testing.T) {
	local, far := startNode(t, broker.Config{}), startNode(t, broker.Config{})
	far.prints("", "-q", "add_vhost", "far")
	far.prints("", "-q", "add_user", "ann", "p@ss/word")
	far.prints("", "-q", "set_user_tags", "ann", "administrator")
	address := far.url("ann:p%40ss%2Fword")
	local.prints("/\nfar\n", "-s", "list_vhosts", "--url", address+"/api")
	local.prints("/\nfar\n", "-s", "list_vhosts", "--data-dir", far.dataDir)
	local.env = map[string]string{"LEVERET_URL": address}
	local.prints("/\nfar\n", "-s", "list_vhosts")
	local.prints("/\n", "-s", "list_vhosts", "--data-dir", local.dataDir)
	local.fails(exitUsage, "Error: give --url or --data-dir, not both\n", "list_vhosts", "--url", address, "--data-dir", local.dataDir)
	local.fails(exitUsage, "Error: the URL must look like…", "list_vhosts", "--url", "")
	local.fails(exitUsage, "Error: --data-dir needs a value\n", "list_vhosts", "--data-dir", "")
}

func TestWhatALoginMayDo(t *testing.T) {
	n := startNode(t, broker.Config{})
	n.prints("", "-q", "add_user", "ann", "secret")
	n.prints("", "-q", "set_user_tags", "ann", "management")
	n.env = map[string]string{"LEVERET_URL": "http://" + n.HTTPAddr().String()}
	n.prints("Ping succeeded\n", "-q", "ping")
	n.prints("…is fully booted and running\n", "-q", "check_running")
	n.env["LEVERET_URL"] = n.url("ann:secret")
	for _, line := range []string{"delete_user guest", "add_user bob x", "status", "check_alarms", "check_port_connectivity"} {
		n.fails(exitNoPermission, "Error: …", strings.Fields(line)...)
	}
}

// Deleting a missing user succeeds, but not if it is the whole API that is missing.
func TestWrongPrefixIsNoSuccess(t *testing.T) {
	n := startNode(t, broker.Config{})
	for _, line := range []string{"delete_user guest", "ping", "await_startup"} {
		n.fails(exitUnavailable, "Error: there is no management API at …/wrong; …", append(strings.Fields(line), "--url", n.url("guest:guest")+"/wrong")...)
	}
}

func TestHTTPS(t *testing.T) {
	n := startNode(t, broker.Config{})
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: n.HTTPAddr().String()}))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	n.env = map[string]string{"LEVERET_URL": strings.Replace(front.URL, "//", "//guest:guest@", 1)}
	n.fails(exitUnavailable, "Error: …certificate…", "list_vhosts")
	n.prints("/\n", "-s", "list_vhosts", "--ca-file", ca)
	n.fails(exitUsage, "Error: …holds no PEM certificate\n", "list_vhosts", "--ca-file", "testdata/shop.json")
	n.fails(exitUsage, "Error: a CA file needs an https URL\n", "list_vhosts", "--ca-file", ca, "--url", n.url("guest:guest"))
	n.env["LEVERET_CA_FILE"] = ca
	n.prints("/\n", "-s", "list_vhosts")
}

func TestBadAnswers(t *testing.T) {
	answer := func(body string) shell {
		return mock(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
	}
	answer(`[{"name":"a","messages":1},`).fails(exitSoftware, "Error: cannot read the answer…", "list_queues")
	answer(`[{"name":"a","messages":1}`).fails(exitSoftware, "Error: cannot read the answer…", "list_queues")
	answer(`<html>`).fails(exitSoftware, "Error: cannot read the answer…", "ping")
	mock(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) }).
		fails(exitUnavailable, "Error: … answered HTTP 302 Found\n", "delete_user", "ann")
	mock(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).
		fails(exitTimeout, "Error: list_users on the node at … timed out after 1s…", "list_users", "-t", "1")
}

func TestFailingChecks(t *testing.T) {
	closed := port(closedAddress(t))
	s := mock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/overview" {
			_, _ = fmt.Fprintf(w, `{"node":"n","listeners":[{"protocol":"amqp","ip_address":"127.0.0.1","port":%s}]}`, closed)
			return
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = fmt.Fprintf(w, `{"status":"failed","reason":%q}`, r.URL.Path)
	})
	s.fails(exitUnavailable, "Error: Connection to ports of the following listeners on node n failed: amqp (…"+closed+"…", "check_port_connectivity")
	s.fails(exitUnavailable, "Error: /api/health/checks/certificate-expiration/4/weeks\n", "check_certificate_expiration")
	s.fails(exitUnavailable, "Error: /api/health/checks/virtual-hosts\n", "check_virtual_hosts")
}

func TestLongListAsksOnlyForItsColumns(t *testing.T) {
	const queues = 100_000
	s := mock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RequestURI() != "/api/queues/%2F?columns=messages%2Cname" {
			t.Errorf("asked for %s", r.URL.RequestURI())
		}
		for i := range queues {
			_, _ = fmt.Fprintf(w, `%c{"name":"q%d","messages":%[2]d}`, "[,"[min(i, 1)], i)
		}
		_, _ = io.WriteString(w, "]")
	})
	got := s.run("-s", "list_queues")
	if rows := strings.Count(got.stdout, "\n"); got.status != 0 || rows != queues || !strings.HasSuffix(got.stdout, "\nq99999\t99999\n") {
		t.Errorf("status %d, %d rows: %s", got.status, rows, got.stderr)
	}
}

func TestClosingANodesConnectionsSparesOtherNodes(t *testing.T) {
	deleted := make(chan string, 10)
	s := mock(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			deleted <- r.URL.Path
		}
		_, _ = io.WriteString(w, map[string]string{
			"/api/overview": `{"node":"n1"}`, "/api/nodes/n1": `{"name":"n1"}`,
			"/api/connections": `[{"name":"here","vhost":"v","node":"n1"},{"name":"there","vhost":"v","node":"n2"}]`,
		}[r.URL.Path])
	})
	s.prints("Closed 1 connections\n", "-q", "close_all_connections", "--global", "upgrade")
	if path := <-deleted; path != "/api/connections/here" || len(deleted) > 0 {
		t.Errorf("it deleted %s and %d more", path, len(deleted))
	}
}
