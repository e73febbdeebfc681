package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/internal/resource"
)

func serve(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unknown command or argument %q (see leveret --help)", c.Args().First())
	}
	s, err := readSettings(c)
	if err != nil {
		return err
	}
	log, config := newLog(s.logLevel), s.Config
	config.Log = log
	config.OnFailure = func(err error) {
		log.Fatal().Err(err).Msg("stopping, because the data folder cannot be written or read")
	}
	resource.PaceCollector(config.MemoryBudget)

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	node, err := broker.Start(config)
	if err != nil {
		return err
	}
	log.Info().Stringer("signal", <-stop).Msg("stopping")
	signal.Stop(stop) // a second signal ends the process at once
	if err := node.Close(); err != nil {
		return err
	}
	log.Info().Msg("stopped")
	return nil
}

// newLog writes for people on a terminal, and JSON anywhere else.
func newLog(level zerolog.Level) zerolog.Logger {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	var out io.Writer = os.Stdout
	if isatty.IsTerminal(os.Stdout.Fd()) {
		out = zerolog.NewConsoleWriter(func(w *zerolog.ConsoleWriter) { w.TimeFormat = time.TimeOnly })
	}
	return zerolog.New(out).Level(level).With().Timestamp().Logger()
}
