package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// linkedAs returns a folder in which the program has each of these names.
func linkedAs(t *testing.T, names ...string) string {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("making a link takes a privilege")
	}
	program, err := os.Executable()
	must(t, err)
	dir := t.TempDir()
	for _, name := range names {
		must(t, os.Symlink(program, filepath.Join(dir, name)))
	}
	return dir
}

func TestActsAsRabbitMQsTools(t *testing.T) {
	dir, bin := t.TempDir(), linkedAs(t, "rabbitmqctl", "RabbitMQCtl.exe", "rabbitmq-diagnostics", "rabbitmq-plugins", "leveret")
	start(t, dir)
	for _, tc := range []struct {
		line   string
		status int
		output string
	}{
		{"rabbitmqctl -q add_user ann", 0, ""},
		{"RabbitMQCtl.exe -q authenticate_user ann secret", 0, "Success\n"},
		{"leveret ctl -q add_user ann other", 70, "Error: User \"ann\" already exists\n"},
		{"leveret ctl -q change_password -- ann -h", 0, ""},
		{"leveret ctl -q authenticate_user ann -- -h", 0, "Success\n"},
		{"rabbitmq-diagnostics -q ping", 0, "Ping succeeded\n"},
		{"rabbitmq-plugins -q enable --offline rabbitmq_management", 0, "Plugin configuration unchanged.\n"},
	} {
		words := strings.Fields(tc.line)
		cmd := exec.Command(filepath.Join(bin, words[0]), words[1:]...)
		cmd.Env = append(os.Environ(), asProgram+"=1", "GORACE=atexit_sleep_ms=0", "LEVERET_URL=", "LEVERET_DATA_DIR="+dir)
		cmd.Stdin = strings.NewReader("secret\n")
		if output, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != tc.status || string(output) != tc.output {
			t.Errorf("%s: %v, %q; want status %d, %q", tc.line, err, output, tc.status, tc.output)
		}
	}
}

func TestCtlFindsTheDataFolder(t *testing.T) {
	dir := t.TempDir()
	start(t, dir)
	t.Setenv("LEVERET_URL", "")
	t.Setenv("LEVERET_DATA_DIR", "")
	command(t, 0, []string{"--data-dir", dir, "ctl", "ping"}, "Ping succeeded")
	t.Setenv("LEVERET_DATA_DIR", dir)
	command(t, 0, []string{"ctl", "ping"}, "Ping succeeded")
	command(t, 69, []string{"ctl", "ping", "--data-dir", t.TempDir()}, "cannot reach a node")
	command(t, 0, []string{"ctl", "--help"}, "list_queues")
}

func TestBashCompletion(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("there is no bash")
	}
	program := filepath.Join(linkedAs(t, "leveret"), "leveret")
	const script = `eval "$("$0" completion bash)"; COMP_WORDS=("$0" "$@"); COMP_CWORD=$#; _leveret; echo "${COMPREPLY[*]}"`
	// The words are as bash breaks them, and the last is being typed.
	for line, want := range map[string]string{
		"ba":                                    "backup",
		"--data-dir ctl ba":                     "backup",
		"backup --t":                            "--to",
		"backup --to ":                          "",
		"completion ":                           "bash zsh fish",
		"ctl list_q":                            "list_queues",
		"ctl help purge_q":                      "purge_queue",
		"ctl -p status -q purge_q":              "purge_queue",
		"ctl --url = http : //a : b @ h : 1 pi": "ping",
		"ctl list_queues name messages_rea":     "messages_ready messages_ready_ram",
		"ctl delete_queue q --if":               "--if-empty --if-unused",
		"ctl list_users --formatter j":          "json",
		"ctl import_definitions ":               "",
	} {
		cmd := exec.Command("bash", append([]string{"-c", script, program}, strings.Split(line, " ")...)...)
		cmd.Env = append(os.Environ(), asProgram+"=1", "GORACE=atexit_sleep_ms=0")
		if got, err := cmd.CombinedOutput(); err != nil || strings.TrimSpace(string(got)) != want {
			t.Errorf("%q completes to %q (%v), want %q", line, got, err, want)
		}
	}
}

func TestCompletionNeedsAKnownShell(t *testing.T) {
	for _, shell := range shells {
		command(t, 0, []string{"completion", shell}, completeVerb)
	}
	command(t, 1, []string{"completion", "csh"}, "bash, zsh, fish")
}
