package ctl

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// step is a part of a transcript in testdata, where:
//
//	$ ARGUMENTS < STDIN   runs rabbitmqctl; an argument may be in single quotes
//	TEXT                  is a line of its output, in which … stands for anything
//	! TEXT                is a line of its errors
//	[N]                   is its exit status, if not 0
type step struct {
	args  []string
	stdin string
	want  outcome
}

var (
	shellWord  = regexp.MustCompile(`'[^']*'|\S+`)
	statusLine = regexp.MustCompile(`^\[\d+\]$`)
)

func parseTranscript(text string) (steps []*step) {
	var s *step
	for line := range strings.SplitSeq(text, "\n") {
		switch {
		case line == "" || strings.HasPrefix(line, "# "):
		case strings.HasPrefix(line, "$ "):
			s = &step{}
			steps = append(steps, s)
			line, s.stdin, _ = strings.Cut(line[2:], " < ")
			for _, word := range shellWord.FindAllString(line, -1) {
				s.args = append(s.args, strings.Trim(word, "'"))
			}
		case strings.HasPrefix(line, "!"):
			s.want.stderr += strings.TrimPrefix(line[1:], " ") + "\n"
		case statusLine.MatchString(line):
			s.want.status, _ = strconv.Atoi(strings.Trim(line, "[]"))
		default:
			s.want.stdout += line + "\n"
		}
	}
	return steps
}

func TestTranscripts(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		must(t, err)
		play := func(_ *testing.T, n node) {
			fill := strings.NewReplacer("\r", "", "{amqp}", port(n.AMQPAddr()), "{http}", port(n.HTTPAddr()), "{pid}", strconv.Itoa(os.Getpid()))
			for _, s := range parseTranscript(fill.Replace(string(text))) {
				n.stdin = s.stdin
				n.want(s.want, s.args...)
			}
		}
		t.Run(filepath.Base(file), func(t *testing.T) {
			overBothTransports(t, play)
			// The others show queues and links at once, which in a cluster take a moment to find their node.
			if slices.Contains([]string{"limits.txt", "parameters.txt", "permissions.txt", "users.txt", "vhosts.txt"}, filepath.Base(file)) {
				t.Run("member", func(t *testing.T) { play(t, startMember(t)) })
			}
		})
	}
}
