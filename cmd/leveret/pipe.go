package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/leveret/leveret/cmd/leveret/internal/pipe"
)

func amqpURLFlag() cli.Flag {
	return &cli.StringFlag{Name: "url", Value: "amqp://guest:guest@127.0.0.1:5672/", Usage: "the broker's `URL`", EnvVars: []string{"LEVERET_AMQP_URL"}}
}

func publishCommand() *cli.Command {
	return &cli.Command{
		Name:        "publish",
		Usage:       "publish each line of standard input as a message",
		Description: "It ends with 0 only if every message has reached a queue and is confirmed.",
		Flags: []cli.Flag{
			amqpURLFlag(),
			&cli.StringFlag{Name: "queue", Aliases: []string{"q"}, Usage: "publish to the queue `NAME`, which is declared if it is missing"},
			&cli.StringFlag{Name: "exchange", Aliases: []string{"e"}, Usage: "publish to the exchange `NAME`"},
			&cli.StringFlag{Name: "routing-key", Aliases: []string{"k"}, Usage: "publish with this `KEY`"},
			&cli.BoolFlag{Name: "json", Usage: "read each line as an object with payload, properties, exchange and routing_key"},
			&cli.StringSliceFlag{Name: "header", Aliases: []string{"H"}, Usage: "add a header, as `NAME=TEXT`, or NAME:=INTEGER"},
			&cli.StringFlag{Name: "content-type", Usage: "give the messages this `TYPE`"},
			&cli.BoolFlag{Name: "transient", Usage: "publish messages that need not outlast a restart"},
			&cli.DurationFlag{Name: "timeout", Value: time.Minute, Usage: "wait this `DURATION` for a confirm"},
		},
		Action: runPublish,
	}
}

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name:  "consume",
		Usage: "write each message as a line on standard output",
		Description: "A message is acknowledged, and so leaves its queue, once a file has it on disk or a pipe's reader has read it.\n" +
			"Only Linux tells that of a pipe, so elsewhere one needs --ack-on-write. With no limit, it runs until Ctrl-C.",
		Flags: []cli.Flag{
			amqpURLFlag(),
			&cli.StringFlag{Name: "queue", Aliases: []string{"q"}, Usage: "take from the queue `NAME`, which is declared if it is missing"},
			&cli.StringFlag{Name: "exchange", Aliases: []string{"e"}, Usage: "listen to the exchange `NAME`, through a queue of its own"},
			&cli.StringFlag{Name: "routing-key", Aliases: []string{"k"}, DefaultText: "#", Usage: "bind that queue with this `KEY`"},
			&cli.BoolFlag{Name: "json", Usage: "write each message as an object, with its properties"},
			&cli.UintFlag{Name: "count", Aliases: []string{"n"}, Usage: "end after `N` messages", DefaultText: "no limit"},
			&cli.DurationFlag{Name: "idle", Usage: "end when no message has come for this `DURATION`", DefaultText: "no limit"},
			&cli.StringFlag{Name: "offset", Usage: "start a stream at `OFFSET`: first, last, next, a number or an age"},
			&cli.BoolFlag{Name: "ack-on-write", Usage: "acknowledge a message once it is written, which loses it if the reader ends early"},
		},
		Action: runConsume,
	}
}

func placeOf(c *cli.Context) (pipe.Place, error) {
	if c.Args().Present() { // not quoted, as it may be a URL with a password
		return pipe.Place{}, fmt.Errorf("%s takes only flags (see leveret %[1]s --help)", c.Command.Name)
	}
	given := func(name string) *string {
		if c.IsSet(name) {
			return new(c.String(name))
		}
		return nil
	}
	return pipe.Place{URL: c.String("url"), Queue: c.String("queue"), Exchange: given("exchange"), RoutingKey: given("routing-key"), JSON: c.Bool("json")}, nil
}

func runPublish(c *cli.Context) error {
	place, err := placeOf(c)
	if err != nil {
		return err
	}
	publisher := pipe.Publisher{Place: place, ContentType: c.String("content-type"), Transient: c.Bool("transient"), Patience: c.Duration("timeout")}
	if publisher.Patience <= 0 {
		return errors.New("--timeout must be positive")
	}
	for _, header := range c.StringSlice("header") {
		name, value, ok := parseHeader(header)
		if !ok {
			return fmt.Errorf("--header must be NAME=TEXT or NAME:=INTEGER, not %.40q", header)
		}
		publisher.Headers = publisher.Headers.With(name, value)
	}
	ctx, stop := untilInterrupted(c)
	defer stop()
	published, err := publisher.Run(ctx, c.App.Reader)
	if err != nil && published > 0 {
		return fmt.Errorf("%w; messages published: %d", err, published)
	}
	return err
}

func parseHeader(header string) (name string, value any, ok bool) {
	name, text, found := strings.Cut(header, "=")
	name, isInteger := strings.CutSuffix(name, ":")
	if !found || name == "" || len(name) > math.MaxUint8 {
		return "", nil, false
	}
	if !isInteger {
		return name, text, true
	}
	number, err := strconv.ParseInt(text, 10, 64)
	return name, number, err == nil
}

func runConsume(c *cli.Context) error {
	place, err := placeOf(c)
	if err != nil {
		return err
	}
	consumer := pipe.Consumer{
		Place:      place,
		Count:      int(min(c.Uint("count"), math.MaxInt32)),
		Idle:       c.Duration("idle"),
		Offset:     c.String("offset"),
		Escape:     isTerminal(c.App.Writer),
		AckOnWrite: c.Bool("ack-on-write"),
	}
	if consumer.Idle < 0 || c.IsSet("count") && consumer.Count == 0 {
		return errors.New("--count and --idle must be positive")
	}
	ctx, stop := untilInterrupted(c)
	defer stop()
	return consumer.Run(ctx, c.App.Writer)
}

func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}
