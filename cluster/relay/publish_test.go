package relay

import (
	"errors"
	"slices"
	"testing"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

func TestABatchIsAnsweredOnceWithItsOwnIndexes(t *testing.T) {
	failure := errors.New("no leader")
	for _, tc := range []struct {
		rule        string
		secondFails error
		wantRefused []int
	}{
		{"refusals count from the batch's start", nil, []int{1, 2}},
		{"one failure fails it all", failure, nil},
	} {
		ops := []*publishOp{{messages: []record.Message{one, two}}, {messages: []record.Message{one}}}
		answers := 0
		gatherAnswers(ops, func(got queue.Appended, err error) {
			answers++
			if !slices.Equal(got.Refused, tc.wantRefused) || !errors.Is(err, tc.secondFails) {
				t.Errorf("%s: the answer is %+v, %v", tc.rule, got, err)
			}
		})
		ops[0].onAnswer(publishAnswer(queue.Appended{Refused: []int{1}}), nil)
		ops[1].onAnswer(publishAnswer(queue.Appended{Refused: []int{0}}), tc.secondFails)
		if answers != 1 {
			t.Errorf("%s: it is answered %d times", tc.rule, answers)
		}
	}
}
