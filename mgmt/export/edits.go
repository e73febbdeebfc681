package export

import (
	"fmt"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/vhost/setting"
)

// An edit beats a policy, which an argument may not, so a file must tell the
// two apart. Its "arguments" are still the present ones, for readers that know
// no edits and for whoever changes the file.

func (q *queue) setArguments(declared, edits amqp.Table) {
	q.Arguments = tablejson.Table(setting.Edited(declared, edits))
	q.Edited, q.BeforeEdits = nil, nil
	for _, edit := range edits {
		q.Edited = append(q.Edited, edit.Name)
		if before, had := declared.Get(edit.Name); had {
			q.BeforeEdits = append(q.BeforeEdits, amqp.Field{Name: edit.Name, Value: before})
		}
	}
	slices.Sort(q.Edited)
}

// splitArguments is the reverse of setArguments.
func (q *queue) splitArguments() (declared, edits amqp.Table, err error) {
	declared = amqp.Table(q.Arguments)
	for _, name := range q.Edited {
		value, _ := amqp.Table(q.Arguments).Get(name)
		edits = edits.With(name, value)
		declared = declared.Without(name)
	}
	for _, before := range q.BeforeEdits {
		if !slices.Contains(q.Edited, before.Name) {
			return nil, nil, fmt.Errorf(`"before_edits" has %.60q, which "edited" does not name`, before.Name)
		}
		declared = declared.With(before.Name, before.Value)
	}
	return declared, edits, nil
}
