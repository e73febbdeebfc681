package queue

import "testing"

func TestNoKindOfReadStarvesAnother(t *testing.T) {
	for _, tc := range []struct {
		rule               string
		release, due, lane bool
		want               []readKind
	}{
		{"all three", true, true, true, []readKind{dueRead, releaseRead, laneRead, releaseRead, dueRead}},
		{"no release", false, true, true, []readKind{dueRead, laneRead, dueRead}},
		{"no due index", true, false, true, []readKind{laneRead, releaseRead, laneRead}},
		{"no lane", true, true, false, []readKind{dueRead, releaseRead, dueRead}},
		{"releases alone", true, false, false, []readKind{releaseRead, releaseRead}},
	} {
		var rota readRota
		var got []readKind
		for range tc.want {
			got = append(got, rota.next(tc.release, tc.due, tc.lane))
		}
		same(t, tc.rule, got, tc.want)
	}
}
