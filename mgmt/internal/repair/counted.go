package repair

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// maxCountedWords bounds one preview's bits, and those of all that have ended:
// 33 million messages that lie together, and half a million however scattered.
const maxCountedWords = 1 << 19

// counted is the messages that a preview said it would act on. It does not
// change once the preview has ended.
type counted struct {
	question question
	stretch  stretch
	words    map[record.Seq]uint64 // a bit for each message's number
	tooMany  bool
}

// question is what a repair must share with its preview.
type question struct {
	// Numbers mean the same messages only while one node leads the queue without a break.
	source uint64 // its backend.Local.Opening
	user   string
	action Action
	choice string
}

func questionOf(action Action, source Source, user string, o Order) question {
	choice, _ := json.Marshal([]any{fmt.Sprint(o.IDs), o.Match, o.To, o.Limit, o.Offset, o.StreamOffset, o.Reverse}) // plain values cannot fail
	var opening uint64
	if local := source.Queue.Local(); local != nil {
		opening = local.Opening()
	}
	return question{opening, user, action, string(choice)}
}

func (c *counted) add(seq record.Seq) {
	if c.tooMany {
		return
	}
	c.words[seq/64] |= 1 << (seq % 64)
	if len(c.words) > maxCountedWords {
		c.tooMany = true
		c.words = nil
	}
}

func (c *counted) has(seq record.Seq) bool { return c.words[seq/64]&(1<<(seq%64)) != 0 }

// keepToPreview narrows a job to what its preview counted. An order names that
// by its id, or by its until, which also serves alone. all.mu must be held.
func (all *Jobs) keepToPreview(j *Job) error {
	id := j.order.PreviewID
	until := j.order.Until
	if id == nil && (until == nil || bool(j.order.Preview)) {
		return nil
	}
	// A job says that it is done a moment before it leaves those that run.
	for _, preview := range slices.Backward(slices.Concat(all.ended, all.running)) {
		report := preview.Report()
		if preview.counted == nil || report.State != Done || preview.counted.question != j.question {
			continue
		}
		if id != nil && report.ID == *id || id == nil && report.Until == record.Seq(*until) {
			return j.narrowTo(preview.counted, report)
		}
	}
	if id != nil {
		return fmt.Errorf("no finished preview %.40q of this same request is known, and nothing was done: preview it again", *id)
	}
	return nil
}

func (j *Job) narrowTo(c *counted, preview Report) error {
	if c.tooMany {
		return errors.New("the preview counted too many messages to keep track of, and nothing was done: preview it again with a limit")
	}
	j.only = c
	j.remaining = preview.Done
	j.walk.End = min(j.walk.End, preview.Until)
	j.report.Until = j.walk.End
	return nil
}

// forgetOldPreviews keeps what the newest ones counted. all.mu must be held.
func (all *Jobs) forgetOldPreviews() {
	words := 0
	for _, j := range slices.Backward(all.ended) {
		if j.counted == nil {
			continue
		}
		words += len(j.counted.words)
		if words > maxCountedWords {
			j.counted = &counted{question: j.counted.question, tooMany: true}
		}
	}
}
