// Package words puts numbers, times and values into sentences.
package words

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/leveret/leveret/amqp/tablejson"
)

// Count gives "1 queue" or "12,000 queues".
func Count[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }

// Plural chooses the form that suits a number.
func Plural[N int | int64](n N, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// Span rounds milliseconds down to the largest unit of which there are two.
func Span(millis int64) string {
	for _, unit := range []struct {
		millis int64
		name   string
	}{{86_400_000, "day"}, {3_600_000, "hour"}, {60_000, "minute"}, {1000, "second"}} {
		if millis >= 2*unit.millis {
			return Count(millis/unit.millis, unit.name)
		}
	}
	return Count(max(millis, 0), "millisecond")
}

// Rate takes messages a second, and gives a slow rate by the minute.
func Rate(perSecond float64) string {
	if perSecond < 1 {
		return Count(int64(perSecond*60+0.5), "message") + " a minute"
	}
	return Count(int64(perSecond+0.5), "message") + " a second"
}

// Value shows a field value as JSON, cut short if it is long.
func Value(value any) string {
	const maxRunes = 80
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(tablejson.Plain(value)); err != nil {
		return "a value that JSON cannot show"
	}
	whole := strings.TrimSpace(text.String())
	if cut := fmt.Sprintf("%.*s", maxRunes, whole); cut != whole {
		return cut + "…"
	}
	return whole
}

// Exchange names one, even the default.
func Exchange(name string) string {
	if name == "" {
		return "the default exchange"
	}
	return fmt.Sprintf("exchange %q", name)
}
