package broker

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/conformance/testcert"
	"github.com/leveret/leveret/protocol/socket"
)

func newTLS(t *testing.T) (socket.TLS, *testcert.Pair) {
	dir, ca := t.TempDir(), testcert.NewAuthority(t, "ca")
	o := socket.TLS{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem"), CAFile: filepath.Join(dir, "ca.pem")}
	ca.Save(o.CAFile, "")
	ca.Issue("node").Save(o.CertFile, o.KeyFile)
	return o, ca
}

func seedOf(user string) *Seed {
	return &Seed{VHost: "/", User: user, Password: "secret", Tags: []string{auth.Administrator}, Configure: ".*", Write: ".*", Read: ".*"}
}

// insisting logs in with one mechanism, whether or not it is offered.
type insisting struct{ offered, sent, response string }

func (a *insisting) Mechanism() string {
	name := a.offered
	a.offered = a.sent // the client asks once to choose, and once to send
	return name
}

func (a *insisting) Response() string { return a.response }

func plain(user, password string) amqp091.Authentication {
	return &amqp091.PlainAuth{Username: user, Password: password}
}

// open sends header, and then speaks AMQP, over TLS unless secure is nil.
func (n *diskNode) open(header string, secure *tls.Config, login amqp091.Authentication) (*amqp091.Connection, error) {
	address := n.AMQPAddr()
	if secure != nil {
		address = n.Addrs(amqpsProtocol)[0]
	}
	sock, err := net.Dial("tcp", address.String())
	noError(n.t, err)
	n.t.Cleanup(func() { _ = sock.Close() })
	_, err = io.WriteString(sock, header)
	noError(n.t, err)
	stream := sock
	if secure != nil {
		stream = tls.Client(sock, secure)
	}
	return amqp091.Open(stream, amqp091.Config{SASL: []amqp091.Authentication{login}, Vhost: "/", Locale: "en_US"})
}

func TestMessagesOverTLS(t *testing.T) {
	files, ca := newTLS(t)
	n := startDiskNode(t, Config{AMQPSListen: anyPort, AMQPTLS: files, HandshakeTimeout: time.Hour})
	address := n.Addrs(amqpsProtocol)[0].String()
	if n.logged("started TLS (SSL) listener on "+address) != 1 {
		t.Error("the log lacks the line that Testcontainers waits for")
	}
	silent, err := net.Dial("tcp", address) // it must hold up neither others nor the stop
	noError(t, err)
	defer func() { _ = silent.Close() }()

	conn, err := n.open("", ca.Client(), plain("guest", "guest"))
	noError(t, err)
	ch, err := conn.Channel()
	noError(t, err)
	_, err = ch.QueueDeclare("q", true, false, false, false, nil)
	noError(t, errors.Join(err, ch.Confirm(false)))
	deliveries, err := ch.Consume("q", "", true, false, false, false, nil)
	noError(t, err)
	for i, size := range []int{0, 1, 20 << 10, 300 << 10, 3 << 20, 5} {
		body := bytes.Repeat([]byte{byte(i)}, size)
		confirm, err := ch.PublishWithDeferredConfirm("", "q", false, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: body})
		noError(t, err)
		if !bytes.Equal(receive(t, deliveries).Body, body) || !confirm.Wait() {
			t.Fatalf("%d bytes did not go round", size)
		}
	}
	if info := n.app.Load().hub.Connections()[0].Info(); info.TLS == nil {
		t.Error("the connection is not reported as TLS")
	}
	// This interrupts the connection's read with a deadline, which TLS must survive.
	_, other := n.dial("guest:guest")
	_, err = other.QueueDelete("q", false, false, false)
	noError(t, err)
	receive(t, deliveries)
	noError(t, ch.Qos(1, 0, false))

	closed, stopped := conn.NotifyClose(make(chan *amqp091.Error, 1)), make(chan error, 1)
	go func() { stopped <- n.StopApp() }()
	noError(t, receive(t, stopped))
	if reason := receive(t, closed); reason == nil || reason.Code != amqp091.ConnectionForced {
		t.Errorf("the client was closed with %v", reason)
	}
}

func TestLoginByCertificate(t *testing.T) {
	files, ca := newTLS(t)
	app, external := ca.Issue("app"), &amqp091.ExternalAuth{}
	forced := func() amqp091.Authentication { return &insisting{auth.Plain, auth.External, "app"} }
	config := Config{AMQPSListen: anyPort, AMQPTLS: files, Seed: seedOf("app"), Login: Login{
		Mechanisms: []string{auth.Plain, auth.External}, Identity: auth.Identity{From: auth.CommonName},
	}}
	unverified := startDiskNode(t, config)
	config.AMQPTLS.VerifyPeer, config.AMQPTLS.CertificateOptional = true, true
	n := startDiskNode(t, config)
	config.Login, config.Seed = Login{Mechanisms: []string{auth.External}}, seedOf("CN=app")
	strict := startDiskNode(t, config)

	for _, tc := range []struct {
		rule   string
		node   *diskNode
		secure *tls.Config
		login  amqp091.Authentication
		want   error
	}{
		{"a verified certificate", n, ca.Client(app), external, nil},
		{"by its distinguished name", strict, ca.Client(app), external, nil},
		{"a password beside it", n, ca.Client(), plain("app", "secret"), nil},
		{"that of no user, who claims to be one", n, ca.Client(ca.Issue("other")), forced(), amqp091.ErrCredentials},
		{"it is not offered without a certificate", n, ca.Client(), external, amqp091.ErrSASL},
		{"nor taken", n, ca.Client(), forced(), amqp091.ErrCredentials},
		{"nor without TLS", n, nil, forced(), amqp091.ErrCredentials},
		{"nor where no one verifies", unverified, ca.Client(app), forced(), amqp091.ErrCredentials},
	} {
		if _, err := tc.node.open("", tc.secure, tc.login); !errors.Is(err, tc.want) {
			t.Errorf("%s: got %v, want %v", tc.rule, err, tc.want)
		}
	}
	if n.logged("EXTERNAL needs a verified client certificate") != 2 || unverified.logged("EXTERNAL needs") != 1 {
		t.Error("the log does not say why EXTERNAL was refused")
	}
	_, err := strict.open("", ca.Client(app), &insisting{auth.External, auth.Plain, "\x00CN=app\x00secret"})
	wantError(t, err, "unknown authentication mechanism 'PLAIN'")
	config.AMQPTLS.VerifyPeer = false
	_, err = tryDiskNode(t, config)
	wantError(t, err, "no one could log in")
}

func TestAnonymousIsNoMoreThanTheLoginItStandsFor(t *testing.T) {
	for name, tc := range map[string]struct {
		change   func(*Config)
		admitted bool
	}{
		"the defaults":               {func(*Config) {}, true},
		"an empty configuration":     {func(c *Config) { *c = Config{} }, true},
		"not listed":                 {func(c *Config) { c.Login.Mechanisms = []string{auth.Plain} }, false},
		"it stands for no one":       {func(c *Config) { c.Login.AnonymousUser = "" }, false},
		"guest has another password": {func(c *Config) { c.Seed.Password = "secret" }, false},
		"there is no guest":          {func(c *Config) { c.Seed.User = "ann" }, false},
	} {
		config := DefaultConfig()
		tc.change(&config)
		node := startDiskNode(t, Config{Login: config.Login, Seed: config.Seed})
		if _, err := node.open("", nil, &insisting{auth.Plain, auth.Anonymous, ""}); (err == nil) != tc.admitted {
			t.Errorf("%s: the login gave %v", name, err)
		}
	}
}

func TestProxyProtocol(t *testing.T) {
	files, ca := newTLS(t)
	const remote, local = "PROXY TCP4 192.0.2.7 192.0.2.1 12345 5672\r\n", "PROXY TCP4 127.0.0.1 192.0.2.1 12345 5672\r\n"
	config := Config{AMQPSListen: anyPort, AMQPTLS: files, ProxyProtocol: true}
	for _, secure := range []*tls.Config{nil, ca.Client()} {
		n := startDiskNode(t, config)
		for header, admitted := range map[string]bool{local: true, remote: false, "": false} {
			if _, err := n.open(header, secure, plain("guest", "guest")); (err == nil) != admitted {
				t.Errorf("guest after %q got %v", header, err)
			}
		}
		if _, err := n.open(remote, secure, &insisting{auth.Plain, auth.Anonymous, ""}); err == nil {
			t.Error("guest gets in from afar by ANONYMOUS")
		}
		if all := n.app.Load().hub.Connections(); len(all) != 1 || all[0].Name() != "127.0.0.1:12345 -> 192.0.2.1:5672" {
			t.Errorf("the connections are %v", all)
		}
	}
	config.LoopbackUsers = []string{}
	_, err := startDiskNode(t, config).open(remote, nil, plain("guest", "guest"))
	noError(t, err)
	if _, err := startDiskNode(t, Config{}).open(local, nil, plain("guest", "guest")); err == nil {
		t.Error("a header is taken though the protocol is off")
	}
}

func TestHTTPListeners(t *testing.T) {
	files, ca := newTLS(t)
	config := Config{
		AMQPTLS: files, HTTPSListen: anyPort, HTTPTLS: socket.TLS{VerifyPeer: true}, HTTPHeaders: map[string]string{"X-Frame-Options": "DENY"},
		MetricsListen: anyPort + "," + anyPort, MetricsTLSListen: anyPort, MetricsPath: "/stats", PathPrefix: "/mq",
	}
	client := func(chain ...*testcert.Pair) *http.Client {
		return &http.Client{Transport: &http.Transport{TLSClientConfig: ca.Client(chain...), DisableKeepAlives: true}}
	}
	n := startDiskNode(t, config)
	api := "https://guest:guest@" + n.Addrs(httpsProtocol)[0].String() + "/mq/api/overview"
	body, header := fetch(t, client(ca.Issue("app")), "GET", api, http.StatusOK)
	if !strings.Contains(body, `"https/prometheus"`) || header.Get("X-Frame-Options") != "DENY" {
		t.Errorf("the overview is %v %s", header, body)
	}
	_, err := client().Get(api)
	if err == nil {
		t.Error("a client without a certificate got through")
	}
	for _, base := range []string{"http://" + n.Addrs(metricsProtocol)[1].String(), "https://" + n.Addrs(metricsTLSProtocol)[0].String()} {
		if body, _ := fetch(t, client(), "GET", base+"/stats", http.StatusOK); !strings.Contains(body, "rabbitmq_identity_info") {
			t.Errorf("the metrics are %s", body)
		}
		fetch(t, client(), "GET", base+"/api/overview", http.StatusNotFound)
	}
	config.MetricsLogin = true
	address := startDiskNode(t, config).Addrs(metricsProtocol)[0].String()
	fetch(t, client(), "GET", "http://"+address+"/stats", http.StatusUnauthorized)
	fetch(t, client(), "GET", "http://guest:guest@"+address+"/stats/detailed", http.StatusOK)
}
