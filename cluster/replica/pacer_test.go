package replica

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/leveret/leveret/internal/workers"
	"github.com/leveret/leveret/persist/record"
)

// counting is a source with nothing to write, which counts its commits.
type counting struct{ commits int }

func (*counting) Collect(record.Writer, int) {}
func (c *counting) Committed()               { c.commits++ }

func TestACommitWaitsForOneOnItsWayButNotForEver(t *testing.T) {
	for name, makeRoom := range map[string]func(*pacer){
		"one ends":       (*pacer).release,
		"none ever ends": func(p *pacer) { p.startOverdue(time.Now().Add(pacePatience)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stopping := make(chan struct{})
				defer close(stopping)
				r := &Replicas{workers: workers.New(stopping)}
				for range usualLimit {
					r.pacer.admit(nil)
				}
				term := newTerm(&group{Replicas: r})
				term.Beginning = func() {}
				var early, late counting
				term.Schedule(&early)
				term.Hurry()
				r.pacer.startOverdue(time.Now())
				synctest.Wait()
				if early.commits != 0 {
					t.Fatal("a commit has not waited")
				}
				term.Schedule(&late)
				makeRoom(&r.pacer)
				synctest.Wait()
				if early.commits != 1 || late.commits != 1 {
					t.Errorf("the sources have %d and %d commits, want both in one", early.commits, late.commits)
				}
			})
		})
	}
}

func TestASlowDiskHasMoreCommitsOnTheirWay(t *testing.T) {
	var p pacer
	p.noteRound(time.Second)
	p.noteRound(10 * time.Millisecond)
	admitted := 0
	for p.admit(nil) {
		admitted++
	}
	if admitted != 200 {
		t.Errorf("%d commits are admitted, want 200", admitted)
	}
}
