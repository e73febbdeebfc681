package browse

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// ID names a message. A number may come again after a restart, or in a queue
// that is declared anew, so the time of arrival is part of it.
type ID struct {
	Place
	arrived int64
}

// IDOf returns a message's name.
func IDOf(s *queue.Browsed) ID { return ID{placeOf(s), s.Arrived} }

func (id ID) String() string {
	if id.At == 0 {
		return fmt.Sprintf("%d-%d", id.Run, id.arrived)
	}
	return fmt.Sprintf("%d-%d-%d", id.Run, id.arrived, id.At)
}

// Compare orders ids as a walk meets them.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.At, other.At), cmp.Compare(id.Run, other.Run), cmp.Compare(id.arrived, other.arrived))
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	n, count := parseNumbers(string(text), "-")
	if count < 2 || n[2] < 0 {
		return fmt.Errorf("%.60q is not the id of a message", text)
	}
	*id = ID{Place{At: n[2], Run: record.Seq(n[0])}, n[1]}
	return nil
}

// parseNumbers returns a count of 0 for anything but up to three integers.
func parseNumbers(text, separator string) (numbers [3]int64, count int) {
	for _, part := range strings.SplitN(text, separator, len(numbers)) {
		n, err := strconv.ParseInt(part, 10, 64)
		if err != nil {
			return numbers, 0
		}
		numbers[count] = n
		count++
	}
	return numbers, count
}

// Find returns a message that is still there.
func Find(source Source, id ID) (queue.Browsed, bool) {
	w := Walk{source: source, Budget: 1}
	seen, _ := w.read(id.Place, id.Run+1)
	if len(seen) == 0 || IDOf(&seen[0]) != id {
		return queue.Browsed{}, false
	}
	return seen[0], true
}

// cursor is where a listing goes on, after it has skipped what is left of its offset.
type cursor struct {
	Place
	skip int64
}

func (c cursor) String() string { return fmt.Sprintf("%d.%d.%d", c.At, c.Run, c.skip) }

func parseCursor(text string) (cursor, error) {
	n, count := parseNumbers(text, ".")
	if count != 3 || n[0] < 0 || n[1] < 0 || n[2] < -record.Never {
		return cursor{}, fmt.Errorf("the cursor %.60q is not one that a listing gave", text)
	}
	return cursor{Place{At: n[0], Run: record.Seq(n[1])}, n[2]}, nil
}
