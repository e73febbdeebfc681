package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/internal/resource"
)

// settings is all that serve's flags and variables decide.
type settings struct {
	broker.Config
	logLevel zerolog.Level
}

// option is one flag, and the variable that goes with it.
type option struct {
	name, usage string
	value
}

// value shows a setting and parses a new one into it.
type value struct {
	shown string
	parse func(string) error
}

func (o option) variable() string {
	return "LEVERET_" + strings.ToUpper(strings.ReplaceAll(o.name, "-", "_"))
}

func defaultSettings() *settings { return &settings{broker.DefaultConfig(), zerolog.InfoLevel} }

func (s *settings) options() []option {
	return []option{
		{"data-dir", "keep messages and topology in `DIR`", text(&s.DataDir)},
		{"amqp-listen", "take AMQP connections on `HOST:PORT`", text(&s.AMQPListen)},
		{"http-listen", "take HTTP requests on `HOST:PORT`", text(&s.HTTPListen)},
		{"log-level", "log from this `LEVEL` up: debug, info, warn or error", level(&s.logLevel)},
		{"default-queue-type", "the `TYPE` of a durable queue that names none: classic or quorum", text(&s.DefaultQueueType)},
		{"consumer-timeout", "close a channel that holds a delivery for this `DURATION`; 0 is never", duration(&s.ConsumerTimeout)},
		{"memory-budget", "size all buffers for a process of this `SIZE`", size(&s.MemoryBudget)},
		{"vm-memory-high-watermark", "block publishers above this `SIZE`, or this fraction of the memory available", watermark(&s.MemoryHighWatermark)},
		{"disk-free-limit", "block publishers while less than `SIZE` is free", size(&s.DiskFreeLimit)},
		{"max-message-size", "refuse a body of more than `SIZE`", size(&s.MaxMessageSize)},
		{"max-transaction-size", "refuse a transaction that holds more than `SIZE` in memory", size(&s.MaxTransactionBytes)},
		{"frame-max", "offer frames of up to `SIZE`", size(&s.FrameMax)},
		{"channel-max", "offer a connection `N` channels", count(&s.ChannelMax)},
		{"max-connections", "refuse more than `N` connections, or than open files allow", count(&s.MaxConnections)},
		{"max-consumers-per-channel", "refuse more than `N` consumers on a channel", count(&s.MaxConsumersPerChannel)},
		{"max-table-depth", "refuse tables and arrays nested more than `N` deep", count(&s.MaxTableDepth)},
		{"handshake-timeout", "drop a client that has not logged in after this `DURATION`", duration(&s.HandshakeTimeout)},
	}
}

func serveFlags() (flags []cli.Flag) {
	for _, o := range defaultSettings().options() {
		// readSettings reads the variable itself, so that a flag before the
		// command is not beaten by the variable after it.
		usage := fmt.Sprintf("%s (default: %s) [$%s]", o.usage, o.shown, o.variable())
		flags = append(flags, &cli.StringFlag{Name: o.name, Usage: usage})
	}
	return flags
}

// readSettings takes a flag from either side of the command, or else its variable.
func readSettings(c *cli.Context) (*settings, error) {
	s := defaultSettings()
	for _, o := range s.options() {
		source, given := o.variable(), os.Getenv(o.variable())
		isSet := given != ""
		for _, level := range slices.Backward(c.Lineage()) {
			if level.Command != nil && slices.Contains(level.LocalFlagNames(), o.name) {
				source, given, isSet = "--"+o.name, level.String(o.name), true
			}
		}
		if !isSet {
			continue
		}
		if err := o.parse(strings.TrimSpace(given)); err != nil {
			return nil, fmt.Errorf("%s must be %w, not %q", source, err, given)
		}
	}
	if s.ConsumerTimeout == 0 {
		s.ConsumerTimeout = -1
	}
	return s, nil
}

// parsed makes a value of a parser, with a description of what that takes.
func parsed[T any](into *T, shown, wanted string, parse func(string) (T, bool)) value {
	return value{shown, func(given string) error {
		v, ok := parse(given)
		if !ok {
			return errors.New(wanted)
		}
		*into = v
		return nil
	}}
}

func text(into *string) value {
	return parsed(into, *into, "given a value", func(s string) (string, bool) { return s, s != "" })
}

func level(into *zerolog.Level) value {
	return parsed(into, into.String(), "debug, info, warn or error", func(s string) (zerolog.Level, bool) {
		l, err := zerolog.ParseLevel(s)
		return l, err == nil && l >= zerolog.DebugLevel && l <= zerolog.ErrorLevel
	})
}

func duration(into *time.Duration) value {
	return parsed(into, into.String(), "a duration such as 90s or 2h", func(s string) (time.Duration, bool) {
		d, err := time.ParseDuration(s)
		return d, err == nil && d >= 0
	})
}

func count(into *int64) value {
	return parsed(into, strconv.FormatInt(*into, 10), "a whole number from 1", func(s string) (int64, bool) {
		n, err := strconv.ParseInt(s, 10, 64)
		return n, err == nil && n > 0
	})
}

func parseSize(s string) (int64, bool) {
	n, err := humanize.ParseBytes(s)
	return int64(n), err == nil && n > 0 && n <= math.MaxInt64
}

func size(into *int64) value {
	return parsed(into, humanize.IBytes(uint64(*into)), "a size from 1 byte, such as 4096, 50MB or 2GiB", parseSize)
}

func watermark(into *int64) value {
	return parsed(into, "0.6", "a fraction up to 1 such as 0.6, or a size such as 2GiB", func(s string) (int64, bool) {
		if fraction, err := strconv.ParseFloat(s, 64); err == nil && (fraction <= 1 || strings.Contains(s, ".")) {
			return max(int64(fraction*float64(resource.AvailableMemory())), 1), fraction >= 0 && fraction <= 1
		}
		return parseSize(s)
	})
}
