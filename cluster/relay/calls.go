package relay

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost"
)

// briefWait is for answers that there is a second best for.
const briefWait = 2 * time.Second

type outcome struct {
	result
	err error
}

// start needs the lock.
func (s *standIn) start(o *op) <-chan outcome {
	done := make(chan outcome, 1)
	o.answer = func(r result, err error) { done <- outcome{r, err} }
	s.enqueue(o)
	return done
}

func (s *standIn) call(o *op) (result, error) {
	s.mu.Lock()
	done := s.start(o)
	s.unlock()
	out := <-done
	return out.result, out.err
}

func briefly(done <-chan outcome) (result, bool) {
	limit := time.NewTimer(briefWait)
	defer limit.Stop()
	select {
	case out := <-done:
		return out.result, out.err == nil
	case <-limit.C:
		return result{}, false
	}
}

func (s *standIn) callBriefly(o *op) (result, bool) {
	s.mu.Lock()
	done := s.start(o)
	s.unlock()
	return briefly(done)
}

// forwarding gathers the answers to the ops into which a batch was cut.
type forwarding struct {
	mu   sync.Mutex
	left int
	queue.Appended
	err error
}

func (s *standIn) Forward(messages []record.Message, as vhost.Admission, answer func(queue.Appended, error)) <-chan struct{} {
	ops, f := cut(messages), new(forwarding)
	f.left = len(ops)
	s.mu.Lock()
	defer s.unlock()
	first := 0
	for _, o := range ops {
		if offset := first; answer != nil {
			o.answer = func(r result, err error) { f.add(r, offset, err, answer) }
		}
		first += len(o.Messages)
		o.Value = uint64(as)
		if o.blob.ID != 0 {
			s.sendBodyAhead(o)
		}
		s.enqueue(o)
	}
	if s.congested() && s.relief == nil {
		s.relief = make(chan struct{})
	}
	return s.relief
}

func (f *forwarding) add(r result, offset int, err error, answer func(queue.Appended, error)) {
	f.mu.Lock()
	for _, i := range r.Refused {
		f.Refused, f.Diverted = append(f.Refused, offset+i), r.Yes
	}
	f.left, f.err = f.left-1, cmp.Or(f.err, err)
	last := f.left == 0
	f.mu.Unlock()
	if last && f.err != nil {
		answer(queue.Appended{}, f.err)
	} else if last {
		answer(f.Appended, nil)
	}
}

// cut gives a message with a large body an op of its own.
func cut(messages []record.Message) (ops []*op) {
	for _, m := range messages {
		if n := len(ops); n == 0 || m.Blob().ID != 0 || ops[n-1].blob.ID != 0 || ops[n-1].size+len(m) > vhost.ForwardBytes {
			ops = append(ops, &op{Kind: publishOp, blob: m.Blob()})
		}
		o := ops[len(ops)-1]
		o.Messages, o.size = append(o.Messages, m), o.size+len(m)+vhost.ForwardOverhead
	}
	return ops
}

func (s *standIn) Sync() error {
	s.mu.Lock()
	if !s.unsynced {
		s.mu.Unlock()
		return nil
	}
	done, number := s.start(&op{Kind: syncOp}), s.number
	s.unlock()
	err := (<-done).err
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsynced = err != nil || s.number != number
	return err
}

func (s *standIn) Purge() (int64, error) {
	r, err := s.call(&op{Kind: purgeOp})
	return r.Value, err
}

// Declared finishes the deletion of a queue that turns out to be condemned.
func (s *standIn) Declared() queue.Status {
	r, answered := s.callBriefly(&op{Kind: declareOp})
	if answered && r.Status != nil {
		return *r.Status
	}
	isCondemned := answered && r.Yes
	if isCondemned {
		_, _ = s.queue.VHost().Do(s.queue.Drop(queue.Condition(r.Value))) // if it fails, the leader goes on trying
	}
	status, _ := s.Peek()
	return status
}

func (s *standIn) Oldest() int64 {
	if l := s.queue.Local(); l != nil {
		return l.Oldest()
	}
	s.mu.Lock()
	worthAsking := s.leader != 0 && s.news.Status.Ready > 0
	s.mu.Unlock()
	if worthAsking {
		if r, ok := s.callBriefly(&op{Kind: oldestOp}); ok {
			return r.Value
		}
	}
	return queue.Unlimited
}

func (s *standIn) AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error) {
	s.mu.Lock()
	done := s.start(&op{Kind: demandOp, Value: uint64(patience), Yes: was})
	s.unlock()
	select {
	case out := <-done:
		return out.Yes, out.err
	case <-ctx.Done():
		return false, nil
	}
}

func (s *standIn) Ask(keys [][]byte) (dedup.Standing, func(dedup.Outcome) error, error) {
	ask := &op{Kind: askOp, Keys: &dedup.Outcome{Keys: keys}}
	r, err := s.call(ask)
	tell := func(o dedup.Outcome) error {
		_, err := s.call(&op{Kind: tellOp, Subject: ask.Number, Keys: &o})
		return err
	}
	if err != nil || r.Standing == nil {
		return dedup.Standing{}, func(dedup.Outcome) error { return nil }, cmp.Or(err, errors.New("the leader gave no answer about the keys"))
	}
	return *r.Standing, tell, nil
}

func (s *standIn) Peek() (queue.Status, queue.Activity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone != nil {
		return queue.Status{}, s.activity
	}
	return s.news.Status, s.activity
}

func (s *standIn) Placement() queue.Placement {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.news.Placement
}

func (s *standIn) Deduplication() vhost.Deduplication {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.news.Keys
}

func (*standIn) Start() {}

func (s *standIn) Configure(settings queue.Settings) {
	s.mu.Lock()
	again := s.configured
	s.configured, s.singleActive = true, settings.SingleActive
	if !again && s.news.Led {
		s.stirMeter()
	}
	s.mu.Unlock()
	if again {
		s.relay.Configured()
	}
}
