package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/cmd/leveret/internal/config"
	"github.com/leveret/leveret/internal/resource"
)

func serve(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unknown command or argument %q (see leveret --help)", c.Args().First())
	}
	s, err := config.Load(inputs(c))
	if err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE) // a log whose reader has gone must not take the node with it
	log := newLog(s.LogFormat).Level(s.LogLevel)
	for _, warning := range s.Warnings {
		log.Warn().Msg(warning)
	}
	s.Log = log
	if s.ConnectionLogLevel != zerolog.NoLevel {
		s.ConnectionLog = new(log.Level(s.ConnectionLogLevel))
	}
	s.OnFailure = func(err error) {
		log.Fatal().Err(err).Msg("stopping, because the data folder cannot be written or read")
	}
	resource.PaceCollector(s.MemoryBudget)

	ctx, stop := untilSignalled(c.Context, func(s os.Signal) { log.Info().Stringer("signal", s).Msg("stopping") })
	defer stop()
	node, err := broker.StartContext(ctx, s.Config)
	if err == nil {
		<-ctx.Done()
		err = node.Close()
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		return err
	}
	log.Info().Msg("stopped")
	return nil
}

// newLog by default writes for people on a terminal, and JSON anywhere else.
func newLog(format string) zerolog.Logger {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	var out io.Writer = os.Stdout
	terminal := isTerminal(os.Stdout)
	if format == "text" || format == "auto" && terminal {
		out = zerolog.NewConsoleWriter(func(w *zerolog.ConsoleWriter) {
			w.TimeFormat = time.TimeOnly
			if !terminal {
				w.TimeFormat = zerolog.TimeFieldFormat
				w.NoColor = true
			}
		})
	}
	return zerolog.New(out).With().Timestamp().Logger()
}
