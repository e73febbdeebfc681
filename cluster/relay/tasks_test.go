package relay

import (
	"testing"
	"testing/synctest"
)

func TestTheOrderOfTasks(t *testing.T) {
	// In each row, a first task makes the change while tasks a and b wait.
	for _, tc := range []struct {
		rule   string
		change func(q *taskQueue, task func(string) func())
		want   string
		// wantResumed is what has run after a resume.
		wantResumed string
	}{
		{"a task goes last", func(q *taskQueue, task func(string) func()) { q.post(task("c")) }, "abc", "abc"},
		{"or first", func(q *taskQueue, task func(string) func()) { q.postFirst(task("c"), task("d")) }, "cdab", "cdab"},
		{"a pause holds all", func(q *taskQueue, task func(string) func()) {
			q.pause()
			q.post(task("c"))
		}, "", "abc"},
		{"none follows the close", func(q *taskQueue, task func(string) func()) {
			q.close()
			q.post(task("c"))
			q.postFirst(task("d"))
		}, "", ""},
		{"no pause holds the last", func(q *taskQueue, task func(string) func()) {
			q.pause()
			q.close()
			q.pause()
			q.postLast(task("z"))
		}, "z", "z"},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := &taskQueue{spawn: func(f func()) { go f() }}
			var ran string
			task := func(name string) func() { return func() { ran += name } }
			q.post(func() {
				q.post(task("a"))
				q.post(task("b"))
				tc.change(q, task)
			})
			synctest.Wait()
			if ran != tc.want {
				t.Errorf("%s: %q ran, want %q", tc.rule, ran, tc.want)
			}
			q.resume()
			synctest.Wait()
			if ran != tc.wantResumed {
				t.Errorf("%s: after a resume %q ran, want %q", tc.rule, ran, tc.wantResumed)
			}
		})
	}
}
