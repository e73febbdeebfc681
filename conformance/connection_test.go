package conformance

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestServerProperties(t *testing.T) {
	t.Parallel()
	run(t, "strings", func(t *testing.T) {
		properties := connect(t).conn.Properties
		for _, name := range []string{"product", "version", "platform", "cluster_name", "copyright", "information"} {
			if s, _ := properties[name].(string); s == "" {
				t.Errorf("%s is %#v, want some text", name, properties[name])
			}
		}
	})
	run(t, "capabilities", func(t *testing.T) {
		capabilities, _ := connect(t).conn.Properties["capabilities"].(table)
		for _, name := range []string{
			"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify",
			"connection.blocked", "consumer_priorities", "authentication_failure_close", "per_consumer_qos",
			"direct_reply_to",
		} {
			equal[any](t, name, capabilities[name], true)
		}
	})
	run(t, "product and version", func(t *testing.T) {
		differs(t, "RabbitMQ gives its own name and version")
		properties := connect(t).conn.Properties
		equal[any](t, "product", properties["product"], "Leveret")
		equal[any](t, "version", properties["version"], "4.2.0")
		if s, _ := properties["leveret_version"].(string); s == "" {
			t.Errorf("leveret_version is %#v, want some text", properties["leveret_version"])
		}
	})
}

func TestConnectionStart(t *testing.T) {
	t.Parallel()
	d := shared.socket(t).greet()
	equal(t, "version", d.take(2), []byte{0, 9})
	d.fields()
	equal(t, "mechanisms", slices.Sorted(strings.FieldsSeq(d.longstr())), []string{"AMQPLAIN", "ANONYMOUS", "PLAIN"})
	equal(t, "locales", d.longstr(), "en_US")
}

func TestProtocolHeader(t *testing.T) {
	t.Parallel()
	run(t, "1-1-0-9 is 0-9-1", func(t *testing.T) {
		r := shared.socket(t)
		r.write([]byte("AMQP\x01\x01\x00\x09"))
		equal(t, "version", r.expect(0, connectionStart).take(2), []byte{0, 9})
		r.login(usualCapabilities, shared.uri.Password)
		r.tune(usualTuning)
		r.open()
	})
	answer := func(t *testing.T, header string) string {
		r := shared.socket(t)
		r.write([]byte(header))
		must(t, r.conn.SetReadDeadline(time.Now().Add(patience)))
		reply := make([]byte, 8)
		must(t, second(io.ReadFull(r.in, reply)))
		r.wantHangUp()
		return string(reply)
	}
	for name, header := range map[string]string{"another version": "AMQP\x00\x00\x09\x07", "another protocol": "GET / HT"} {
		run(t, name+" gets a header and a close", func(t *testing.T) {
			equal(t, "reply", answer(t, header)[:4], "AMQP")
		})
		run(t, name+" is told of 0-9-1", func(t *testing.T) {
			differs(t, "RabbitMQ answers with the header of AMQP 1.0 SASL")
			equal(t, "reply", answer(t, header), protocolHeader)
		})
	}
}

// paddedLogin is a good login whose frame is some 50 bytes longer than padding.
func paddedLogin(b broker, padding int) frame {
	return methodFrame(0, connectionStartOk, fields{"note": field('S', longstr(noise(padding)))},
		"PLAIN", longstr("\x00"+b.uri.Username+"\x00"+b.uri.Password), "en_US")
}

func TestAuthentication(t *testing.T) {
	t.Parallel()
	refusal := connectionError(403, noMethod, "Login was refused using authentication mechanism ")
	amqplain := func(user, password string) longstr {
		table := encode(fields{"LOGIN": field('S', longstr(user)), "PASSWORD": field('S', longstr(password))})
		return longstr(table[4:]) // a table without its length
	}
	user, password := shared.uri.Username, shared.uri.Password
	for _, tc := range []struct {
		name, mechanism string
		response        longstr
		ok              bool
	}{
		{"PLAIN", "PLAIN", longstr("\x00" + user + "\x00" + password), true},
		{"AMQPLAIN", "AMQPLAIN", amqplain(user, password), true},
		{"ANONYMOUS", "ANONYMOUS", "", true},
		{"PLAIN, wrong password", "PLAIN", longstr("\x00" + user + "\x00not-" + password), false},
		{"PLAIN, unknown user", "PLAIN", longstr("\x00" + unique("user") + "\x00" + password), false},
		{"AMQPLAIN, wrong password", "AMQPLAIN", amqplain(user, "not-"+password), false},
	} {
		run(t, tc.name, func(t *testing.T) {
			r := shared.socket(t)
			r.greet()
			r.send(0, connectionStartOk, fields{"capabilities": field('F', usualCapabilities)}, tc.mechanism, tc.response, "en_US")
			if !tc.ok {
				want := refusal
				want.text += tc.mechanism
				r.wantClose(want)
				return
			}
			r.tune(usualTuning)
			r.open()
		})
	}
	run(t, "no close frame without authentication_failure_close", func(t *testing.T) {
		r := shared.socket(t)
		r.greet()
		r.login(fields{}, "not-"+password)
		r.wantHangUp()
	})
	run(t, "no client properties", func(t *testing.T) {
		r := shared.socket(t)
		r.greet()
		r.send(0, connectionStartOk, fields{}, "PLAIN", longstr("\x00"+user+"\x00"+password), "")
		r.tune(usualTuning)
		r.open()
	})
	run(t, "a login of nearly 8 KiB", func(t *testing.T) {
		r := shared.socket(t)
		r.greet()
		r.write(paddedLogin(shared, 8000))
		r.tune(usualTuning)
		r.open()
	})
	for name, next := range map[string]frame{
		"a login of over 8 KiB":   paddedLogin(shared, 8192),
		"an unknown mechanism":    methodFrame(0, connectionStartOk, fields{}, "MAGIC", longstr(""), "en_US"),
		"a malformed response":    methodFrame(0, connectionStartOk, fields{}, "PLAIN", longstr(user), "en_US"),
		"opening without a login": methodFrame(0, connectionOpen, shared.uri.Vhost, "", false),
	} {
		run(t, name+" goes no further", func(t *testing.T) {
			r := shared.socket(t)
			r.greet()
			r.write(next)
			// A close frame is a courtesy at this stage.
			if f, err := r.tryRead(); err == nil {
				equal(t, "method", f.method(), connectionClose)
				r.send(0, connectionCloseOk)
			}
			r.wantHangUp()
		})
	}
	run(t, "the library's AMQPLAIN", func(t *testing.T) {
		conn, err := amqp.DialConfig(shared.uri.String(), amqp.Config{
			SASL: []amqp.Authentication{&amqp.AMQPlainAuth{Username: user, Password: password}},
		})
		must(t, err)
		must(t, conn.Close())
	})
	run(t, "update-secret", func(t *testing.T) {
		c := connect(t)
		must(t, c.conn.UpdateSecret(password, "renewal"))
		c.roundTrip()
	})
	run(t, "unknown vhost", func(t *testing.T) {
		r, vhost := shared.socket(t), unique("vhost")
		r.greet()
		r.login(usualCapabilities, password)
		r.tune(usualTuning)
		r.send(0, connectionOpen, vhost, "", false)
		r.wantClose(connectionError(530, connectionOpen, "vhost "+vhost+" not found"))
	})
}

func TestTuning(t *testing.T) {
	t.Parallel()
	tuned := func(t *testing.T, answer tuning) (*raw, tuning) {
		r := shared.socket(t)
		r.greet()
		r.login(usualCapabilities, shared.uri.Password)
		return r, r.tune(answer)
	}
	echo := func(r *raw) {
		r.open()
		q, body := r.tempQueue(), string(noise(300_000))
		r.write(publishBytes(1, q, noProperties, body))
		_, got := r.get(q)
		equal(r.t, "body", got, body)
	}
	run(t, "the offer", func(t *testing.T) {
		_, offer := tuned(t, usualTuning)
		equal(t, "offer", offer, tuning{channelMax: 2047, frameMax: 131072, heartbeat: 60})
	})
	run(t, "lower limits", func(t *testing.T) {
		r, _ := tuned(t, tuning{channelMax: 10, frameMax: 8192, heartbeat: 600})
		echo(r)
		r.openChannel(10)
	})
	run(t, "frame_max 4096", func(t *testing.T) {
		differs(t, "RabbitMQ hangs up on a frame_max below 8192")
		r, _ := tuned(t, tuning{channelMax: 2047, frameMax: 4096})
		echo(r)
	})
	run(t, "0 takes the offer", func(t *testing.T) {
		differs(t, "RabbitMQ hangs up on a limit of 0")
		r, offer := tuned(t, tuning{})
		r.frameMax = int(offer.frameMax)
		echo(r)
		r.openChannel(offer.channelMax)
	})
	for name, answer := range map[string]tuning{
		"channel_max above the offer": {channelMax: 2048, frameMax: 131072},
		"frame_max above the offer":   {channelMax: 2047, frameMax: 131073},
	} {
		run(t, name, func(t *testing.T) {
			differs(t, "RabbitMQ hangs up with no close frame")
			r, _ := tuned(t, answer)
			r.wantClose(connectionError(530, connectionTuneOk, "negotiated "))
		})
	}
}

func TestHeartbeats(t *testing.T) {
	t.Parallel()
	beating := func(t *testing.T, seconds uint16) *raw {
		return shared.socket(t).handshake(usualCapabilities, tuning{channelMax: 2047, frameMax: 131072, heartbeat: seconds})
	}
	run(t, "go both ways at half the interval", func(t *testing.T) {
		r := beating(t, 1)
		// Eight beats outlast any grace, so ours are what keeps the connection.
		const beats = 8
		var first time.Time
		for i := range beats + 1 {
			f, err := r.tryRead()
			must(t, err)
			equal(t, "frame", f, frame{frameHeartbeat, 0, []byte{}})
			if i == 0 {
				first = time.Now()
			}
			r.write(f)
		}
		if gap := time.Since(first) / beats; gap < 300*time.Millisecond || gap > 900*time.Millisecond {
			t.Errorf("heartbeats came every %v, want about 500ms", gap)
		}
		r.roundTrip(1)
	})
	run(t, "a silent client is dropped and its deliveries requeued", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "held")
		r := beating(t, 1)
		silent := time.Now()
		r.send(1, basicGet, reserved, q, false)
		r.expect(1, basicGetOk)
		r.content(1)
		r.wantHangUp()
		if waited := time.Since(silent); waited < time.Second {
			t.Errorf("dropped after %v, within the interval", waited)
		}
		equal(t, "redelivered", c.take(q, "held").Redelivered, true)
	})
	run(t, "are tolerated when none were agreed", func(t *testing.T) {
		r := dialRaw(t)
		r.write(frame{kind: frameHeartbeat})
		r.roundTrip(1)
	})
}

func TestConnectionClose(t *testing.T) {
	t.Parallel()
	run(t, "is answered", func(t *testing.T) {
		r := dialRaw(t)
		r.write(closeFrame(0))
		r.expect(0, connectionCloseOk)
	})
	run(t, "keeps the publishes just before it", func(t *testing.T) {
		c, r := connect(t), dialRaw(t)
		q := c.queue()
		var burst []byte
		for _, body := range numbered(50) {
			burst = append(burst, publishBytes(1, q, noProperties, body)...)
		}
		r.write(burst, closeFrame(0))
		r.expect(0, connectionCloseOk)
		c.wantBodies(q, numbered(50)...)
	})
	run(t, "by the broker ends with the socket", func(t *testing.T) {
		r := dialRaw(t)
		r.send(1, channelFlow, false)
		r.wantClose(connectionError(540, channelFlow, ""))
		r.send(0, connectionCloseOk)
		r.wantHangUp()
	})
	run(t, "a cut socket drops a half-sent message", func(t *testing.T) {
		c, r := connect(t), dialRaw(t)
		q := c.queue()
		own := r.tempQueue()
		r.write(publishFrame(1, q), headerFrame(1, 10, noProperties), bodyFrame(1, "half"))
		must(t, r.conn.Close())
		shared.awaitNoQueue(t, own) // the broker has noticed
		c.fill(q, "marker")
		c.wantBodies(q, "marker")
	})
}
