package relay

import (
	"maps"
	"reflect"
	"testing"
)

func TestAMapIsMadeAnewOnceMostOfItHasGone(t *testing.T) {
	m, most := map[int]int{}, 0
	for i := range 10_000 {
		m[i] = -i
	}
	for _, step := range []struct {
		left int
		anew bool
	}{{10_000, false}, {2501, false}, {2500, true}, {2499, false}} {
		maps.DeleteFunc(m, func(key, _ int) bool { return key >= step.left })
		got := shrunk(m, &most)
		if anew := reflect.ValueOf(got).Pointer() != reflect.ValueOf(m).Pointer(); anew != step.anew || !maps.Equal(got, m) {
			t.Errorf("with %d left it is made anew: %t, and has %d", step.left, anew, len(got))
		}
		m = got
	}
}
