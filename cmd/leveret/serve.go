package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
)

func serveFlags() []cli.Flag {
	env := func(name string) []string {
		return []string{"LEVERET_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))}
	}
	text := func(name, value, usage string) cli.Flag {
		return &cli.StringFlag{Name: name, Value: value, Usage: usage, EnvVars: env(name)}
	}
	bytes := func(name string, value int64, usage string) cli.Flag {
		return &cli.Int64Flag{Name: name, Value: value, Usage: usage, EnvVars: env(name)}
	}
	return []cli.Flag{
		text("data-dir", broker.DefaultDataDir, "keep messages and topology in `DIR`"),
		text("amqp-listen", broker.DefaultAMQPListen, "take AMQP connections on `HOST:PORT`"),
		text("http-listen", broker.DefaultHTTPListen, "take HTTP requests on `HOST:PORT`"),
		text("log-level", "info", "log from this `LEVEL` up: debug, info, warn or error"),
		text("default-queue-type", "classic", "the `TYPE` of a durable queue that names none: classic or quorum"),
		&cli.DurationFlag{
			Name: "consumer-timeout", Value: broker.DefaultConsumerTimeout, EnvVars: env("consumer-timeout"),
			Usage: "close a channel that holds a delivery for this `DURATION`; 0 is never",
		},
		bytes("max-message-size", broker.DefaultMaxMessageSize, "refuse a body of more than `BYTES`"),
		bytes("max-transaction-size", broker.DefaultMaxTransactionBytes, "refuse a transaction that holds more than `BYTES` in memory"),
		bytes("queue-memory", broker.DefaultQueueMemory, "keep at most `BYTES` of messages in memory, over all queues"),
	}
}

// flagContext returns the context in which a flag was given, so that it may
// stand before the command as well as after it.
func flagContext(c *cli.Context, name string) *cli.Context {
	for _, level := range c.Lineage() {
		if level.Command != nil && slices.Contains(level.LocalFlagNames(), name) {
			return level
		}
	}
	return c
}

func serve(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unknown command or argument %q (see leveret --help)", c.Args().First())
	}
	text := func(name string) string { return flagContext(c, name).String(name) }
	bytes := func(name string) int64 { return flagContext(c, name).Int64(name) }
	log, err := newLog(text("log-level"))
	if err != nil {
		return err
	}
	config := broker.Config{
		DataDir: text("data-dir"), AMQPListen: text("amqp-listen"), HTTPListen: text("http-listen"),
		DefaultQueueType: text("default-queue-type"), ConsumerTimeout: flagContext(c, "consumer-timeout").Duration("consumer-timeout"),
		MaxMessageSize: bytes("max-message-size"), MaxTransactionBytes: bytes("max-transaction-size"), QueueMemory: bytes("queue-memory"),
		Log: log,
		OnFailure: func(err error) {
			log.Fatal().Err(err).Msg("stopping, because the data folder cannot be written or read")
		},
	}
	if config.ConsumerTimeout == 0 {
		config.ConsumerTimeout = -1
	}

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
func newLog(levelName string) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(levelName)
	if err != nil || level < zerolog.DebugLevel || level > zerolog.ErrorLevel {
		return zerolog.Logger{}, fmt.Errorf("the log level must be debug, info, warn or error, not %q", levelName)
	}
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	var out io.Writer = os.Stdout
	if isatty.IsTerminal(os.Stdout.Fd()) {
		out = zerolog.NewConsoleWriter(func(w *zerolog.ConsoleWriter) { w.TimeFormat = time.TimeOnly })
	}
	return zerolog.New(out).Level(level).With().Timestamp().Logger(), nil
}
