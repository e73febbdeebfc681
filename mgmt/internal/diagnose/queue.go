package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

const maxConsumers = 100

// Queue is the diagnosis of one.
type Queue struct {
	VHost       string      `json:"vhost"`
	Name        string      `json:"name"`
	Severity    Severity    `json:"severity"`
	Trend       string      `json:"trend"`
	Summary     string      `json:"summary"`
	Ready       int64       `json:"messages_ready"`
	Unacked     int64       `json:"messages_unacknowledged"`
	Delayed     int64       `json:"messages_delayed"`
	OldestAge   *int64      `json:"oldest_message_age"`
	TimeToDrain *int64      `json:"time_to_drain"`
	Rates       Rates       `json:"rates"`
	Causes      []Finding   `json:"causes"`
	Publishers  []Publisher `json:"publishers"`
	Consumers   []Consumer  `json:"consumers"`

	course string // how Summary starts
}

func (q *Queue) summarize() {
	sentences := []string{q.course}
	for _, cause := range q.Causes {
		sentences = append(sentences, cause.Summary)
	}
	q.Summary = strings.Join(sentences, " ")
	if len(q.Causes) > 0 {
		q.Severity = q.Causes[0].Severity
	}
}

// Publisher is a sender, and what it has sent to a queue.
type Publisher struct {
	Sender   object.Object `json:"sender"`
	Messages int64         `json:"messages"`
	FirstAt  int64         `json:"first_at"`
	LastAt   int64         `json:"last_at"`
}

// symptoms are all that a queue's causes are drawn from.
type symptoms struct {
	queue.Status
	flow
	isStream bool
	settings setting.InForce
	// consumers has those that are stuck or paused first, and states counts them all.
	consumers         []view.Consumer
	states            map[string]int
	missingExchange   *string
	consumedElsewhere bool
	// dropped counts the dead letters that no queue took.
	dropped, droppedAt int64
}

func (s *symptoms) trend() string { return s.flow.trend(s.Ready, s.Unacked) }

func (d Doctor) examine(q *vhost.Queue, consumers []view.Consumer) *symptoms {
	s := &symptoms{Status: q.Status(), isStream: q.Info().Type == setting.Stream, settings: q.Settings(), states: map[string]int{}}
	s.consumedElsewhere = d.Cluster != nil && s.Consumers > len(consumers)
	s.dropped, s.droppedAt = d.unexpectedDiscards(q)
	meter := q.Meter()
	s.flow = flowOf(meter.Read().Counts, meter.History(maxIntervals*meter.Interval(), meter.Interval()), d.Now)
	if name, missing := q.MissingDeadLetterExchange(); missing {
		s.missingExchange = &name
	}
	var others []view.Consumer
	for _, c := range consumers {
		state := d.stateOf(c)
		s.states[state]++
		if state == stuck || state == paused {
			s.consumers = append(s.consumers, c)
		} else {
			others = append(others, c)
		}
	}
	slices.SortStableFunc(s.consumers, func(a, b view.Consumer) int { return cmp.Compare(a.OldestAt, b.OldestAt) })
	s.consumers = append(s.consumers, others...)
	return s
}

func (d Doctor) consumersByQueue(wanted func(vhost string) bool) map[*vhost.Queue][]view.Consumer {
	byQueue := map[*vhost.Queue][]view.Consumer{}
	for _, connection := range d.Hub.Connections() {
		if wanted(connection.VHost()) {
			for _, c := range view.Consumers(connection.Channels()) {
				byQueue[c.Queue] = append(byQueue[c.Queue], c)
			}
		}
	}
	return byQueue
}

// Queue diagnoses one.
func (d Doctor) Queue(q *vhost.Queue) Queue {
	host := q.VHost().Name()
	s := d.examine(q, d.consumersByQueue(func(name string) bool { return name == host })[q])
	out := Queue{
		VHost: host, Name: q.Name(), Severity: OK, Trend: s.trend(), Ready: s.Ready, Unacked: s.Unacked, Delayed: s.Delayed,
		Rates: s.rates(), TimeToDrain: s.timeToDrain(), Causes: d.causes(s), Publishers: []Publisher{}, Consumers: []Consumer{},
	}
	if arrived := q.Oldest(); arrived != queue.Unlimited {
		out.OldestAge = new(d.since(arrived))
	}
	out.course = s.course()
	if d.Cluster != nil && view.Leaderless(d.Cluster.Locate(q)) {
		out.course = "Its counts may be out of date."
		out.Causes = []Finding{noLeader("queue")}
	}
	out.summarize()
	for _, share := range q.Publishers() {
		out.Publishers = append(out.Publishers, Publisher{d.sender(share.Sender), share.Messages, share.Since * 1000, share.Last * 1000})
	}
	for _, c := range s.consumers[:min(len(s.consumers), maxConsumers)] {
		out.Consumers = append(out.Consumers, d.consumer(c))
	}
	return out
}

// timeToDrain is in milliseconds, and nil for a queue that does not drain.
func (s *symptoms) timeToDrain() *int64 {
	trend := s.trend()
	switch {
	case s.isStream:
		return nil
	case trend == empty:
		return new(int64)
	case trend == draining:
		return new(int64(float64(s.Ready+s.Unacked) / s.rate(-s.grew) * 1000))
	}
	return nil
}

// course is the sentence that says where the queue is heading.
func (s *symptoms) course() string {
	trend := s.trend()
	switch {
	case s.isStream:
		return "It is a stream of " + words.Count(s.Ready, "message") + "."
	case trend == empty && s.Delayed > 0:
		return "It is empty, but for " + words.Count(s.Delayed, "delayed message") + "."
	case trend == empty:
		return "It is empty."
	case trend == growing:
		return "It grows by " + words.Rate(s.rate(s.grew)) + "."
	case trend == draining:
		return "It drains by " + words.Rate(s.rate(-s.grew)) + ", and will be empty in about " + words.Span(*s.timeToDrain()) + "."
	}
	return "It stays at about " + words.Count(s.Ready+s.Unacked, "message") + "."
}
