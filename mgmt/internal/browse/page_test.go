package browse

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// shelf is a source whose reads end early or late, as runs make them.
type shelf struct {
	all        []queue.Browsed // in order of place
	first, end record.Seq
	random     *rand.Rand
	reads      int
}

var plainMessage = record.Message((&record.Content{Properties: []byte{0, 0}, Body: []byte("body"), TTL: record.Never}).Append(nil))

func (s *shelf) index(p Place) int {
	return sort.Search(len(s.all), func(i int) bool { return !placeOf(&s.all[i]).Before(p) })
}

func (s *shelf) Status() queue.Status {
	return queue.Status{Delayed: int64(len(s.all) - s.index(delayedStart))}
}

func (s *shelf) Span() (first, end record.Seq, count int64) {
	return s.first, s.end, int64(s.index(delayedStart))
}

func (s *shelf) some(from, to Place, budget int) ([]queue.Browsed, Place) {
	s.reads++
	start, end := s.index(from), s.index(to)
	if most := start + 1 + s.random.IntN(budget/browsedSize+1); most < end {
		return slices.Clone(s.all[start:most]), past(&s.all[most-1], false)
	}
	return slices.Clone(s.all[start:end]), to
}

func (s *shelf) Browse(from, to record.Seq, budget int) ([]queue.Browsed, record.Seq) {
	seen, next := s.some(Place{Run: from}, Place{Run: to}, budget)
	return seen, next.Run
}

func (s *shelf) BrowseDelayed(from record.Due, budget int) ([]queue.Browsed, record.Due) {
	return s.some(from, FarEnd, budget)
}

func (s *shelf) add(due int64) {
	s.all, s.end = append(s.all, queue.Browsed{Entry: record.Entry{Seq: s.end, Message: plainMessage}, Due: due}), s.end+1
}

func randomShelf(random *rand.Rand) *shelf {
	s := &shelf{first: 1, end: 1, random: random}
	for range random.IntN(6) {
		s.end += record.Seq(random.IntN(2) << random.IntN(40))
		due := []int64{0, 0, 1e12 + random.Int64N(3), 1e12 + random.Int64N(1e9), record.Never - 1}[random.IntN(5)]
		for range random.IntN(150) {
			s.add(due)
		}
	}
	slices.SortFunc(s.all, func(a, b queue.Browsed) int { return IDOf(&a).Compare(IDOf(&b)) })
	return s
}

func list(t *testing.T, s Source, q Query, budget int, mayGoOn bool) (ids []string, next, previous *cursor) {
	p := pager{Reader: &Reader{}, Query: q, walk: NewWalk(s), mayGoOn: func() bool { return mayGoOn }}
	p.walk.Budget = budget
	page := p.list()
	for _, item := range p.items {
		ids = append(ids, item[1].(string))
	}
	parse := func(name string) *cursor {
		text, given := object.Lookup(page, []string{name}).(string)
		if !given {
			return nil
		}
		c, err := parseCursor(text)
		if err != nil {
			t.Fatal(err)
		}
		return &c
	}
	return ids, parse("next"), parse("previous")
}

func TestPagesShowEachMessageOnceInEitherDirection(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, budget, hasTime := randomShelf(random), 1+random.IntN(2000), random.IntN(2) == 0
		q := Query{count: 1 + random.IntN(60), reverse: random.IntN(2) == 0, offset: int64(random.IntN(2) * random.IntN(len(s.all)+5)), streamOffset: -1}
		var want []string
		for i := range s.all {
			want = append(want, IDOf(&s.all[i]).String())
		}
		if q.reverse {
			slices.Reverse(want)
		}
		follow := func(q Query) (all []string, start *cursor) {
			for requests := 0; requests < 50_000; requests++ {
				ids, next, previous := list(t, s, q, budget, hasTime)
				if all = append(all, ids...); start == nil {
					start = previous
				}
				if q.cursor = next; next == nil {
					return all, start
				}
			}
			t.Fatalf("seed %d: the listing does not end", seed)
			return nil, nil
		}
		skipped := min(int(q.offset), len(want))
		got, start := follow(q)
		if !slices.Equal(got, want[skipped:]) {
			t.Fatalf("seed %d: %+v gives\n%v\nwant\n%v", seed, q, got, want[skipped:])
		}
		if q.reverse, q.cursor = !q.reverse, start; skipped > 0 {
			before, _ := follow(q)
			if slices.Reverse(before); !slices.Equal(before, want[:skipped]) {
				t.Fatalf("seed %d: before the first page lie\n%v\nwant\n%v", seed, before, want[:skipped])
			}
		}
	}
}

func TestDepthCostsFewReads(t *testing.T) {
	const length = 100_000
	s := &shelf{first: 1, end: 1, random: rand.New(rand.NewPCG(1, 0))}
	for range length {
		s.add(0)
	}
	s.all = slices.Delete(s.all, 3, 9) // as consumers leave the head
	for _, q := range []Query{{reverse: true}, {offset: length / 2}, {offset: length - 20}, {reverse: true, offset: length / 3}} {
		q.count, q.streamOffset, s.reads = 10, -1, 0
		first := q.offset
		if q.reverse {
			first = int64(len(s.all)) - 1 - q.offset
		}
		if ids, _, _ := list(t, s, q, 8000, true); len(ids) != 10 || ids[0] != IDOf(&s.all[first]).String() || s.reads > 20 {
			t.Errorf("%+v gives %v after %d reads", q, ids, s.reads)
		}
	}
}

func TestAnyCursorEnds(t *testing.T) {
	s := randomShelf(rand.New(rand.NewPCG(3, 0)))
	edges := []int64{0, 1, 1e12, record.Never - 1, record.Never}
	for _, at := range edges {
		for _, run := range edges {
			for _, skip := range []int64{0, record.Never, -record.Never} {
				for _, reverse := range []bool{false, true} {
					q := Query{count: len(s.all) + 1, reverse: reverse, cursor: &cursor{Place{At: at, Run: record.Seq(run)}, skip}}
					if _, next, _ := list(t, s, q, 1000, true); next != nil {
						t.Errorf("%v, reverse %t, goes on at %v", q.cursor, reverse, next)
					}
				}
			}
		}
	}
}

// pieces is one blob, of which the pieces from gone on are missing.
type pieces struct {
	body []byte
	gone uint64
}

func (p pieces) PeekBlob(dst []byte, _ record.Blob, offset uint64) ([]byte, bool) {
	return append(dst, p.body[offset:min(offset+100_000, uint64(len(p.body)))]...), offset < p.gone
}

func TestLargeBodyIsSearchedAcrossItsPieces(t *testing.T) {
	const size, needle = 3 << 20, "needle"
	for _, at := range []int{0, 99_997, maxUnpacked - 3, 2*maxUnpacked - 1, size - len(needle)} {
		body := bytes.Repeat([]byte("."), size)
		copy(body[at:], needle)
		c := record.Content{Blob: record.Blob{ID: 1, Size: size}}
		for gone, want := range map[uint64]bool{size: true, 0: false} {
			r := Reader{Blobs: pieces{body, gone}}
			if got := r.bodyContains(&c, []byte(needle)); got != want || r.bodyContains(&c, []byte("needles")) {
				t.Errorf("at %d, gone from %d: found is %t", at, gone, got)
			}
		}
	}
}
