package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
)

// save writes files, given as names and texts, in a folder that becomes the current one.
func save(t *testing.T, namesAndTexts ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for i := 0; i < len(namesAndTexts); i += 2 {
		name := namesAndTexts[i]
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(namesAndTexts[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// load reads one file, whose lines are given with "; " between them.
func load(t *testing.T, lines string, environ ...string) (*Settings, error) {
	t.Helper()
	save(t, "r.conf", strings.ReplaceAll(lines, "; ", "\n"))
	return Load(Inputs{Flags: map[string]string{"config": "r.conf"}, Environ: environ})
}

func wantFailure(t *testing.T, given string, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("%s: got %v, want %q and no password", given, err, phrase)
	}
}

func TestKeys(t *testing.T) {
	for _, tc := range []struct{ lines, setting, want string }{
		{"listeners.tcp.default = 5673", "amqp-listen", ":5673"},
		{"listeners.tcp.a = 127.0.0.1:1; listeners.tcp.b = ::1:2; listeners.tcp.c = :::3; listeners.tcp.d = [::1]:2", "amqp-listen", "127.0.0.1:1,[::1]:2,[::]:3"},
		{"listeners.tcp = none; listeners.tcp.default = 5672", "amqp-listen", "none"},
		{"listeners.ssl.default = 5671", "amqp-listen", "127.0.0.1:5672"},
		{"management.tcp.port = 80", "http-listen", ":80"},
		{"leveret.public = true", "amqp-listen", ":5672"},
		{"leveret.public = true", "metrics-listen", ":15692"},
		{"leveret.public = true", "loopback-users", "none"},
		{"leveret.public = true; listeners.tcp.a = 127.0.0.1:1", "amqp-listen", "127.0.0.1:1"},
		{"leveret.public = true; management.ssl.port = 443", "http-listen", "none"},
		{"leveret.public = true; default_user = ann", "loopback-users", "guest"},
		{"leveret.public = true; loopback_users.guest = true", "loopback-users", "guest"},
		{"management.tcp.port = 80; management.tcp.ip = ::1", "http-listen", "[::1]:80"},
		{"management.tcp.ip = 10.0.0.1", "http-listen", "10.0.0.1:15672"},
		{"management.ssl.port = 443", "http-listen", "none"},
		{"management.ssl.port = 443; management.tcp.port = 80", "http-listen", ":80"},
		{"management.ssl.certfile = c.pem", "https-listen", ":15671"},
		{"management.listener.port = 80; management.listener.ssl = false", "http-listen", ":80"},
		{"management.listener.port = 443; management.listener.ssl = true", "https-listen", ":443"},
		{"management.listener.ssl = true", "http-listen", "none"},
		{"management.listener.ssl = true; management.listener.ssl_opts.verify = verify_peer", "management.ssl.verify", "verify_peer"},
		{"prometheus.tcp.port = 9419", "metrics-listen", ":9419"},
		{"prometheus.tcp.listener = 10.0.0.1:9419", "metrics-listen", "10.0.0.1:9419"},
		{"ssl_options.verify = verify_peer", "ssl_options.fail_if_no_peer_cert", "true"},
		{"ssl_options.versions.1 = tlsv1.2", "ssl_options.versions", "TLS 1.2"},
		{"ssl_options.ciphers.1 = AES128-SHA; ssl_options.ciphers.2 = DHE-RSA-AES128-SHA", "ssl_options.ciphers", "TLS_RSA_WITH_AES_128_CBC_SHA"},
		{"consumer_timeout = 31622400000", "consumer-timeout", "8784h0m0s"},
		{"consumer_timeout = 99999999999999999999999", "consumer-timeout", "1752000h0m0s"},
		{"heartbeat = 0", "heartbeat", "0s"},
		{"heartbeat = 1; heartbeat = 2", "heartbeat", "2s"},
		{"channel_max = 0", "channel-max", "65535"},
		{"connection_max = infinity", "max-connections", "2147483647"},
		{"vm_memory_high_watermark.relative = 0.25; total_memory_available_override_value = 4Gi", "vm-memory-high-watermark", "0.25 = 1.0 GiB"},
		{"vm_memory_high_watermark.absolute = 2G; vm_memory_high_watermark.relative = 0.4", "vm-memory-high-watermark", "2GB"},
		{"total_memory_available_override_value = 1GB", "vm-memory-high-watermark", "0.6 = 572 MiB"},
		{"total_memory_available_override_value = 256MiB", "memory-budget", "128MiB"},
		{"total_memory_available_override_value = 2GB; disk_free_limit.relative = 1.5", "disk-free-limit", "3GB"},
		{"loopback_users.guest = false", "loopback-users", "none"},
		{"loopback_users = none", "loopback-users", "none"},
		{`loopback_users.ann\.lee = true`, "loopback-users", "guest,ann.lee"},
		{"default_user_tags.management = true; default_user_tags.x = true", "default_user_tags", "management,x"},
		{"default_user_tags.administrator = false", "default_user_tags", "none"},
		{"default_permissions.configure = ''", "default_permissions.configure", ""},
		{"auth_mechanisms.1 = EXTERNAL", "auth-mechanisms", "EXTERNAL"},
		{"password_hashing_module = rabbit_password_hashing_sha512", "password_hashing_module", "rabbit_password_hashing_sha512"},
		{"management.load_definitions = d.json", "definitions", "d.json"},
		{"management.path_prefix = mq/", "path-prefix", "/mq"},
		{"management.path_prefix = /", "path-prefix", ""},
		{"log.console.formatter = plaintext", "log-format", "text"},
		{"log.console.level = warning; log.default.level = debug", "log-level", "warn"},
		{"\u00A0cluster_name\t=\u00A0a = b \t# c = d", "cluster-name", "a = b"},
		{`default_pass = "a#b 'c' " # comment`, "default-pass", "a#b 'c' "},
		{`default_pass = 'it's'`, "default-pass", "it's"},
		{`default_pass = "open`, "default-pass", `"open`},
		{"default_user = a; cluster_name = $(default_user)-$(ZONE)", "cluster-name", "a-eu"},
	} {
		if s, err := load(t, tc.lines, "ZONE=eu"); err != nil {
			t.Errorf("%s: %v", tc.lines, err)
		} else if got := s.find(tc.setting).show(); got != tc.want {
			t.Errorf("%s: %s is %q, want %q", tc.lines, tc.setting, got, tc.want)
		}
	}
}

func TestMistakesAndRefusals(t *testing.T) {
	for lines, want := range map[string]string{
		"; # c; hearbeat = 5":                       "r.conf:3: hearbeat is not a key; the nearest is heartbeat",
		"listener.tcp.default = 1":                  "the nearest is listeners.tcp.default",
		"disk_free_limit = 1GB":                     "the nearest is disk_free_limit.",
		"tcp_listen_options.backlogg = 1":           "the nearest is tcp_listen_options.backlog",
		"Default_Password = hunter2":                "the nearest is default_pass",
		"default_pass hunter2":                      "r.conf:1: a line must be KEY = VALUE",
		"default_pass: hunter2==":                   "r.conf:1: a line must be KEY = VALUE",
		"default_pass:hunter2==":                    "r.conf:1: a line must be KEY = VALUE",
		"default_pass = $(hunter2)":                 "no plain key, variable or readable file",
		"default_pass = encrypted:hunter2":          "is encrypted",
		"default_pass =":                            "default_pass must be given a value",
		"cluster_name = $(cluster_name)":            "no plain key",
		"heartbeat = 30s":                           `r.conf:1: heartbeat must be a whole number of seconds, not "30s"`,
		"heartbeat = 70000":                         "r.conf:1: heartbeat is out of range",
		"heartbeat = x; frame_max = 100":            "\nr.conf:2: frame_max is out of range",
		"disk_free_limit.absolute = 1,5GB":          "must be a size",
		"max_message_size = 16.000":                 "must be a size",
		"vm_memory_high_watermark.relative = 60":    "a fraction up to 1",
		"vm_memory_high_watermark.relative = NaN":   "a fraction up to 1",
		"listeners.tcp.default = 5,672":             "a port or HOST:PORT",
		"listeners.tcp = 5672":                      "must be none",
		"management.tcp.port = 70000":               "a port, up to 65535",
		"loopback_users.guest = flase":              "true or false",
		"ssl_options.verify = verify-peer":          "verify_peer or verify_none",
		"ssl_options.versions.1 = sslv3":            "tlsv1.3, tlsv1.2",
		"default_permissions.read = (":              "a regular expression",
		"auth_mechanisms.1 = GSSAPI":                "PLAIN, AMQPLAIN, EXTERNAL or ANONYMOUS",
		"ssl_cert_login_san_type = other_name":      "dns, ip, email or uri",
		"ssl_options.fail_if_no_peer_cert = true":   "would require nothing",
		"auth_backends.1 = ldap":                    "auth_backends.1 is a security setting",
		"auth_backends.1.authz = http":              "security setting",
		"auth_ldap.dn_lookup_bind.pass = hunter2":   "security setting",
		"auth_oauth2.resource_server_id = x":        "security setting",
		"management.oauth_enabled = true":           "security setting",
		"management.disable_basic_auth = true":      "security setting",
		"ssl_options.crl_check = peer":              "no revocation list",
		"credential_validator.min_length = 12":      "security setting",
		"trust_store.directory = /certs":            "security setting",
		"default_users.a.password = hunter2":        "security setting",
		"definitions.import_backend = https":        "only be local_filesystem",
		"include r.conf":                            "includes itself",
		"include absent.conf":                       "absent.conf",
		"%% old; [; {rabbit, [{heartbeat, 5}]}; ].": "becomes listeners.tcp.default = 5672",
		strings.Repeat("x; ", 30):                   "and 10 more",
	} {
		_, err := load(t, lines)
		wantFailure(t, lines, err, want)
	}
	for variable, want := range map[string]string{
		"RABBITMQ_SSL_CERTFILE=c.pem":                                    "security setting",
		"RABBITMQ_DEFAULT_PASS_FILE=p":                                   "security setting",
		erlangArguments + "=-rabbit default_pass hunter2":                "sets default_pass",
		"LEVERET_HEARTBEAT=1500ms":                                       "LEVERET_HEARTBEAT is out of range",
		"RABBITMQ_NODENAME=a b":                                          "RABBITMQ_NODENAME must be a name",
		"RABBITMQ_CONFIG_FILES=absent":                                   "absent",
		erlangArguments + "=-rabbit auth_backends [rabbit_auth_backend]": "sets auth_",
	} {
		_, err := load(t, "", variable)
		wantFailure(t, variable, err, want)
	}
}

func TestEachIdleKeyGetsOneWarning(t *testing.T) {
	s, err := load(t, "hipe_compile = true; hipe_compile = false; mqtt.default_pass = hunter2; log.file = /var/log/r.log; default_pass = a#hunter2; "+
		"log.console = true; auth_backends.1 = internal; ssl_options.crl_check = false; management.oauth_enabled = false", "RABBITMQ_MNESIA_BASE=/data")
	if err != nil {
		t.Fatal(err)
	}
	want := `r.conf:5: default_pass ends at its #, which starts a comment; put the value in quotes if the # is a part of it
RABBITMQ_MNESIA_BASE has no effect in Leveret: use --data-dir
r.conf:2: hipe_compile has no effect in Leveret
r.conf:3: mqtt.default_pass has no effect in Leveret
r.conf:4: log.file has no effect in Leveret`
	if got := strings.Join(s.Warnings, "\n"); got != want || s.Seed.Password != "a" {
		t.Errorf("the warnings are:\n%s", got)
	}
}

func TestSettingsThatComeToNothingAreWarnedOf(t *testing.T) {
	for lines, want := range map[string]string{
		"ssl_options.certfile = c.pem":                "r.conf:1: the certificate is not used",
		"auth_mechanisms.1 = EXTERNAL":                "r.conf:1: EXTERNAL lets no one in",
		"default_user = a; load_definitions = d.json": "r.conf:1: the default user is not made",
		"ssl_options.ciphers.1 = DHE-RSA-AES128-SHA":  "is left out",
	} {
		if s, err := load(t, lines); err != nil {
			t.Errorf("%s: %v", lines, err)
		} else if len(s.Warnings) != 1 || !strings.Contains(s.Warnings[0], want) {
			t.Errorf("%s: the warnings are %q, want %q", lines, s.Warnings, want)
		}
	}
}

func TestPrecedence(t *testing.T) {
	save(t, "etc/rabbitmq.conf", "default_user = file\ninclude more/*.txt", "etc/more/a.txt", "default_pass = $(<secret)", "secret", "hunter2\n",
		"etc/rabbitmq-env.conf", "NODENAME=x", "etc/advanced.config", "% nothing\n[{rabbit, []}].")
	in := Inputs{Flags: map[string]string{}, Environ: []string{"RABBITMQ_CONFIG_FILE=etc/rabbitmq", "LEVERET_DEFAULT_USER="}}
	want := func(user, source string) {
		t.Helper()
		s, err := Load(in)
		if err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		if err := s.Print(&out); err != nil || s.Seed.User != user || s.Seed.Password != "hunter2" || strings.Contains(out.String(), "hunter2") ||
			!strings.Contains(strings.Join(strings.Fields(out.String()), " "), "default-user "+user+" "+filepath.FromSlash(source)+" default-pass (hidden)") {
			t.Fatalf("want %s from %s, got %v:\n%s", user, source, err, &out)
		}
	}
	want("file", "etc/rabbitmq.conf:1")
	if err := os.CopyFS("etc/conf.d", fstest.MapFS{
		"20-b.conf": {Data: []byte("default_user = later")}, "10-a.conf": {Data: []byte("default_user = earlier")}, "30-c.conf.bak": {Data: []byte("?")},
	}); err != nil {
		t.Fatal(err)
	}
	want("later", "etc/conf.d/20-b.conf:1")
	in.Flags["config"] = "etc"
	want("later", "etc/conf.d/20-b.conf:1")
	in.Environ = append(in.Environ, "RABBITMQ_DEFAULT_USER=theirs")
	want("theirs", "RABBITMQ_DEFAULT_USER")
	in.Environ = append(in.Environ, "LEVERET_DEFAULT_USER=ours")
	want("ours", "LEVERET_DEFAULT_USER")
	in.Flags["default-user"] = "flag"
	want("flag", "--default-user")
}

func TestFilesThatAreRefused(t *testing.T) {
	save(t, "old/rabbitmq.config", "[{rabbit, [{heartbeat, 5}]}].", "new/rabbitmq.conf", "", "new/advanced.config", "[{rabbit, [{auth_backends, [x]}]}].")
	for path, want := range map[string]string{
		"old/rabbitmq": "rabbitmq.config holds Erlang terms", "old": "rabbitmq.config holds Erlang terms",
		"new/rabbitmq.conf": "advanced.config holds Erlang terms", "absent": `--config names "absent", which does not exist`,
	} {
		_, err := Load(Inputs{Flags: map[string]string{"config": path}})
		wantFailure(t, path, err, want)
	}
}

func TestVariables(t *testing.T) {
	s, err := Load(Inputs{Environ: []string{
		"RABBITMQ_DEFAULT_PASS= a#b ", "RABBITMQ_DEFAULT_VHOST=shop", "RABBITMQ_NODENAME=rabbit", "RABBITMQ_ERLANG_COOKIE=x",
		erlangArguments + `=-rabbitmq_management load_definitions "/etc/d.json"`,
	}})
	if err != nil || s.Seed.Password != " a#b " || s.Seed.VHost != "shop" || !strings.HasPrefix(s.NodeName, "rabbit@") ||
		s.Definitions != "/etc/d.json" || len(s.Warnings) > 0 {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestSampleReadsTheSameHoweverItIsSaved(t *testing.T) {
	sample, err := os.ReadFile("../../../../testdata/samples/rabbitmq.conf")
	if err != nil {
		t.Fatal(err)
	}
	read := func(text string) string {
		save(t, "r.conf", text)
		var out strings.Builder
		s, err := Load(Inputs{Flags: map[string]string{"config": "r.conf"}})
		if err != nil || s.Print(&out) != nil {
			return fmt.Sprint(err)
		}
		return out.String() + strings.Join(s.Warnings, "\n")
	}
	plain := string(sample)
	windows, want := strings.ReplaceAll(plain, "\n", "\r\n"), read(plain)
	if !strings.Contains(want, "shop-production") {
		t.Fatal(want)
	}
	values := regexp.MustCompile(`(?m)^(\S+) +=\s(\S+)`)
	for form, text := range map[string]string{
		"a mark and CRLF": "\uFEFF" + windows,
		"CR":              strings.ReplaceAll(plain, "\n", "\r"),
		"UTF-16":          "\xFF\xFE" + strings.Join(strings.Split(windows, ""), "\x00") + "\x00",
		"double quotes":   values.ReplaceAllString(plain, `$1="$2"`),
		"single quotes":   values.ReplaceAllString(plain, "\t$1\t=\t'$2'\t# why"),
	} {
		if got := read(text); got != want {
			t.Errorf("with %s:\n%s", form, got)
		}
	}
}

func TestEverySettingIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	// The manual gives the keys of TLS once, and their prefixes apart.
	prefixes := strings.NewReplacer("management.ssl.", "ssl_options.", "prometheus.ssl.", "ssl_options.")
	for _, s := range newSettings().table {
		var names []string
		if s.name != "" && s.secret {
			names = append(names, variableOf(s.name))
		} else if s.name != "" {
			names = append(names, "--"+s.name)
		}
		for _, k := range s.keys {
			names = append(names, strings.TrimSuffix(k.pattern, "*"))
		}
		for _, name := range names {
			if !strings.Contains(string(manual), "`"+name) && !strings.Contains(string(manual), "`"+prefixes.Replace(name)) {
				t.Errorf("%s is missing", name)
			}
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add("listeners.tcp.a = [::1]:5\nmanagement.tcp.ip = 'x'#\nssl_options.ciphers.1 = $(heartbeat)\nx.. = \"")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "include") || strings.Contains(text, "<") {
			t.Skip("it could name any file")
		}
		if s, err := load(t, text); err == nil {
			if err := errors.Join(s.Check(), s.Print(io.Discard)); err != nil {
				t.Error(err)
			}
		}
	})
}
