package crashtest_test

import (
	"bytes"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rs/zerolog"
)

var nodeLog = flag.Bool("nodelog", false, "have a failure print all that the nodes have logged")

// story is what has happened, for the report of a failure.
type story struct {
	mu    sync.Mutex
	lines []string
}

func (s *story) tell(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, time.Now().Format("04:05.000000 ")+fmt.Sprintf(format, args...))
}

func (s *story) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.lines, "\n")
}

// expectedErrors are those that a sound node logs in these tests. Any other is a failure.
var expectedErrors = []string{
	"this node was removed from its cluster",
	"too little disk is free for a compaction",
	"cannot delete a connection's exclusive queues", // without a majority; the audit wants them gone all the same
}

// processLog implements zerolog.LevelWriter.
type processLog struct{ *process }

func (p *process) logger() zerolog.Logger {
	level := zerolog.ErrorLevel
	if *nodeLog {
		level = zerolog.InfoLevel
	}
	return zerolog.New(processLog{p}).Level(level)
}

func (l processLog) Write(line []byte) (int, error) { return l.WriteLevel(zerolog.NoLevel, line) }

func (l processLog) WriteLevel(level zerolog.Level, line []byte) (int, error) {
	if l.crashed.Load() {
		return len(line), nil
	}
	l.world.tell("    %s: %s", l.host.name, bytes.TrimSpace(line))
	if level == zerolog.ErrorLevel && !l.expects(string(line)) {
		l.world.report(fmt.Errorf("%s logs an error: %s", l.host.name, line))
	}
	return len(line), nil
}

func (l processLog) expects(line string) bool {
	has := func(text string) bool { return strings.Contains(line, text) }
	switch {
	case has("damaged data is set aside"), has("a damaged replica is being rebuilt"):
		return l.host.damaged.Load()
	case has("has started on an older copy"):
		return l.world.hasHadOldCopy.Load()
	}
	return slices.ContainsFunc(expectedErrors, has)
}
