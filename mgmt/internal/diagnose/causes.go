package diagnose

import (
	"fmt"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/vhost/setting"
)

const (
	waitingToExpire = "waiting_to_expire"
	// loopRedeliveries is more than a few retries make.
	loopRedeliveries = 10
)

// causes returns the worst first.
func (d Doctor) causes(s *symptoms) []Finding {
	found := []*Finding{d.stuckConsumer(s)}
	if !s.isStream {
		loop := s.redeliveryLoop()
		found = append(found, loop)
		if loop == nil {
			found = append(found, s.backlog())
		}
		found = append(found, s.atLimit(), s.lostDeadLetters(), d.droppedLetters(s), s.parkedMessages(), s.unbalancedBooks())
	}
	all := []Finding{}
	for _, f := range found {
		if f != nil {
			all = append(all, *f)
		}
	}
	slices.SortStableFunc(all, func(a, b Finding) int { return worstFirst(a.Severity, b.Severity) })
	return all
}

// served counts the consumers that get messages, or would if they had room.
func (s *symptoms) served() int {
	return s.states[idle] + s.states[working] + s.states[atPrefetch] + s.states[notReading]
}

func (d Doctor) stuckConsumer(s *symptoms) *Finding {
	count := s.states[stuck] + s.states[paused]
	if count == 0 {
		return nil
	}
	c := s.consumers[0]
	f := &Finding{
		"stuck_consumer", Warning, fmt.Sprintf("Consumer %q %s.", c.Tag, d.conduct(c)),
		"Unless its work takes that long, take its messages back or close its connection.",
	}
	if count > 1 {
		f.Summary += fmt.Sprintf(" %s %s stuck too.", words.Count(count-1, "other consumer"), words.Plural(count-1, "is", "are"))
	}
	switch {
	case s.isStream:
		f.Advice = "It keeps nothing from other readers, and goes on when it acknowledges."
	case s.states[standby] > 0 && s.served() == 0:
		f.Advice = "Take its messages back and cancel it, so that a standby consumer takes over."
	case c.Paused:
		f.Advice = "Let it continue if it is well, or else cancel it or close its connection."
	}
	// Consumers on other nodes may be working.
	if !s.isStream && s.Ready > 0 && s.served() == 0 && !s.consumedElsewhere {
		f.Severity = Critical
	}
	return f
}

func (s *symptoms) redeliveryLoop() *Finding {
	// A redelivery that ends in an ack is a recovery, as after a consumer's restart.
	futile := min(s.redelivered, s.delivered-s.done-s.Unacked)
	if futile < loopRedeliveries || 2*futile < s.delivered {
		return nil
	}
	return &Finding{
		"redelivery_loop", Warning,
		fmt.Sprintf("Messages go round in a loop: consumers give back %s, and acknowledge %s.", words.Rate(s.rate(futile)), words.Rate(s.rate(s.done))),
		"Look at the first messages, on which a consumer may fail. A delivery limit with a dead-letter exchange sets them aside, and a retry delay slows the loop.",
	}
}

// backlog says why ready messages wait, unless it is for stuck consumers alone.
func (s *symptoms) backlog() *Finding {
	trend, severity := s.trend(), Info
	if trend == growing {
		severity = Warning
	}
	full := s.states[atPrefetch] + s.states[notReading]
	underASecondsWork := s.Ready*int64(s.window.Seconds()+1) < s.done
	switch {
	case s.Ready == 0:
		return nil
	case s.Consumers == 0 && s.delivered == 0:
		return s.unconsumed(severity)
	case trend == draining, trend == steady && underASecondsWork, s.Consumers > 0 && s.served() == 0:
		return nil
	case s.states[notReading] > 0 && full == s.served():
		return &Finding{
			notReading, severity, fmt.Sprintf("The connection of %s does not take messages as fast as they are sent.", words.Count(s.states[notReading], "consumer")),
			"The client is busy or the network is slow. A prefetch limit leaves the messages to other consumers.",
		}
	case full > 0 && full == s.served():
		which := ""
		if full < len(s.consumers) {
			which = "working "
		}
		who := fmt.Sprintf("All %d %sconsumers are at their", full, which)
		if full == 1 {
			who = fmt.Sprintf("Its one %sconsumer is at its", which)
		}
		return &Finding{
			atPrefetch, severity, who + " prefetch limit. " + s.balance(),
			"Add consumers or make them faster. A higher prefetch helps if they wait for the network, or work on several messages at once.",
		}
	case trend == growing:
		return &Finding{"too_slow", severity, "It is consumed too slowly. " + s.balance(), "Add consumers, make them faster, or slow the publishers."}
	}
	return nil
}

func (s *symptoms) balance() string {
	return fmt.Sprintf("It takes in %s, and is rid of %s.", words.Rate(s.rate(s.published)), words.Rate(s.rate(s.done)))
}

func (s *symptoms) unconsumed(severity Severity) *Finding {
	if ttl, expires := amqp.Integer(s.settings[setting.MessageTTL].Value); expires && s.settings[setting.DeadLetterExchange].Value != nil {
		return &Finding{waitingToExpire, Info, "It has no consumer, and its messages are dead-lettered after " + words.Span(ttl) + ".", "That is how a queue for delays works."}
	}
	return &Finding{
		"no_consumer", severity, fmt.Sprintf("It has no consumer, and %s %s.", words.Count(s.Ready, "message"), words.Plural(s.Ready, "waits", "wait")),
		"Start a consumer. If none is meant to come, unbind or delete the queue, or give it a length limit.",
	}
}

func (s *symptoms) atLimit() *Finding {
	length, hasLength := amqp.Integer(s.settings[setting.MaxLength].Value)
	bytes, hasBytes := amqp.Integer(s.settings[setting.MaxLengthBytes].Value)
	var limit string
	switch {
	case s.Ready == 0:
		return nil
	case hasLength && s.Ready >= length:
		limit = words.Count(length, "message")
	case hasBytes && s.ReadyBytes+s.ReadyBytes/s.Ready > bytes: // another of the usual size would not fit
		limit = words.Count(bytes, "byte")
	default:
		return nil
	}
	effect := "drops its oldest message for each new one"
	if overflow := s.settings[setting.Overflow].Value; overflow != nil && overflow != "drop-head" {
		effect = "refuses new messages"
	} else if s.settings[setting.DeadLetterExchange].Value != nil {
		effect = "dead-letters its oldest message for each new one"
	}
	return &Finding{"at_limit", Warning, fmt.Sprintf("It is at its limit of %s, and %s.", limit, effect), "Consume faster, or raise the limit."}
}

func (s *symptoms) lostDeadLetters() *Finding {
	if s.missingExchange == nil {
		return nil
	}
	effect := "are dropped"
	if s.settings[setting.DeadLetterStrategy].Value == "at-least-once" {
		effect = "pile up in it"
	}
	return &Finding{
		"dead_letter_exchange_missing", Warning, fmt.Sprintf("Its dead-letter exchange %q does not exist, so dead letters %s.", *s.missingExchange, effect),
		"Declare the exchange and bind a queue to it, or correct the name.",
	}
}
