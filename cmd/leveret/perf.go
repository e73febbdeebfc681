package main

import (
	"errors"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/cmd/leveret/internal/perf"
)

func perfCommand() *cli.Command {
	return &cli.Command{
		Name:  "perf",
		Usage: "put a load on any AMQP 0-9-1 broker and report rates and latencies",
		Description: "It declares queues of its own, and deletes them when it ends or is interrupted.\n" +
			"To measure latency, set --rate: flat out, messages mostly wait behind each other.",
		Flags: []cli.Flag{
			amqpURLFlag(),
			&cli.IntFlag{Name: "publishers", Value: 1, Usage: "publish on `N` connections"},
			&cli.IntFlag{Name: "consumers", Value: 1, Usage: "consume on `N` connections; with 0 the queues only fill"},
			&cli.IntFlag{Name: "queues", Value: 1, Usage: "spread the messages over `N` queues"},
			&cli.StringFlag{Name: "queue-type", DefaultText: "the broker's", Usage: "the queues' `TYPE`: classic or quorum"},
			&cli.IntFlag{Name: "size", Value: 1000, Usage: "`BYTES` in a body, at least 8"},
			&cli.Float64Flag{Name: "rate", Usage: "publish `N` messages a second in all; 0 is flat out"},
			&cli.IntFlag{Name: "confirm", Usage: "use confirms, with at most `N` outstanding for each publisher; 0 is none"},
			&cli.BoolFlag{Name: "persistent", Usage: "publish persistent messages"},
			&cli.IntFlag{Name: "prefetch", Value: 1000, Usage: "let a consumer hold `N` unacknowledged messages of each queue; 0 is no limit"},
			&cli.BoolFlag{Name: "auto-ack", Usage: "consume without acknowledgements"},
			&cli.DurationFlag{Name: "duration", Value: 10 * time.Second, DefaultText: "10s, or 0 with --count", Usage: "publish for this `DURATION`; 0 is no limit"},
			&cli.Int64Flag{Name: "count", Usage: "publish `N` messages in all; 0 is no limit"},
		},
		Action: runPerf,
	}
}

func runPerf(c *cli.Context) error {
	if c.Args().Present() { // not quoted, as it may be a URL with a password
		return errors.New("perf takes only flags; give the broker as --url URL (see leveret perf --help)")
	}
	if c.Bool("auto-ack") && c.IsSet("prefetch") {
		return errors.New("--prefetch has no effect with --auto-ack; give only one")
	}
	config := perf.Config{
		URL: c.String("url"), Publishers: c.Int("publishers"), Consumers: c.Int("consumers"),
		Queues: c.Int("queues"), QueueType: c.String("queue-type"), Size: c.Int("size"), Rate: c.Float64("rate"),
		Window: c.Int("confirm"), Persistent: c.Bool("persistent"), Prefetch: c.Int("prefetch"), AutoAck: c.Bool("auto-ack"),
		Duration: c.Duration("duration"), Count: c.Int64("count"),
	}
	if config.Count > 0 && !c.IsSet("duration") {
		config.Duration = 0
	}
	ctx, stop := untilInterrupted(c)
	defer stop()
	_, err := perf.Run(ctx, config, c.App.Writer)
	return err
}
