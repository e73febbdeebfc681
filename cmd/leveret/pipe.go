package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/urfave/cli/v2"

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
		Action:       runPublish,
		OnUsageError: usageError,
	}
}

func consumeCommand() *cli.Command {
	return &cli.Command{
		Name:        "consume",
		Usage:       "write each message as a line on standard output",
		Description: "A message is acknowledged, and so leaves its queue, once it is written; into a pipe on Linux, once it is read. With no limit, it runs until Ctrl-C.",
		Flags: []cli.Flag{
			amqpURLFlag(),
			&cli.StringFlag{Name: "queue", Aliases: []string{"q"}, Usage: "take from the queue `NAME`, which is declared if it is missing"},
			&cli.StringFlag{Name: "exchange", Aliases: []string{"e"}, Usage: "listen to the exchange `NAME`, through a queue of its own"},
			&cli.StringFlag{Name: "routing-key", Aliases: []string{"k"}, DefaultText: "#", Usage: "bind that queue with this `KEY`"},
			&cli.BoolFlag{Name: "json", Usage: "write each message as an object, with its properties"},
			&cli.UintFlag{Name: "count", Aliases: []string{"n"}, Usage: "end after `N` messages", DefaultText: "no limit"},
			&cli.DurationFlag{Name: "idle", Usage: "end when no message has come for this `DURATION`", DefaultText: "no limit"},
			&cli.StringFlag{Name: "offset", Usage: "start a stream at `OFFSET`: first, last, next, a number or an age"},
		},
		Action:       runConsume,
		OnUsageError: usageError,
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

func runPublish(c *cli.Context) (err error) {
	p := pipe.Publisher{ContentType: c.String("content-type"), Transient: c.Bool("transient"), Patience: c.Duration("timeout")}
	if p.Place, err = placeOf(c); err != nil {
		return err
	} else if p.Patience <= 0 {
		return errors.New("--timeout must be positive")
	}
	for _, header := range c.StringSlice("header") {
		name, text, found := strings.Cut(header, "=")
		name, isInteger := strings.CutSuffix(name, ":")
		number, err := strconv.ParseInt(text, 10, 64)
		if !found || name == "" || len(name) > math.MaxUint8 || isInteger && err != nil {
			return fmt.Errorf("--header must be NAME=TEXT or NAME:=INTEGER, not %.40q", header)
		}
		var value any = text
		if isInteger {
			value = number
		}
		p.Headers = p.Headers.With(name, value)
	}
	ctx, stop := untilInterrupted(c)
	defer stop()
	published, err := p.Run(ctx, c.App.Reader)
	if err != nil && published > 0 {
		return fmt.Errorf("%w; messages published: %d", err, published)
	}
	return err
}

func runConsume(c *cli.Context) (err error) {
	out, isFile := c.App.Writer.(*os.File)
	r := pipe.Consumer{Count: int(min(c.Uint("count"), math.MaxInt32)), Idle: c.Duration("idle"), Offset: c.String("offset"), Escape: isFile && isatty.IsTerminal(out.Fd())}
	if r.Place, err = placeOf(c); err != nil {
		return err
	} else if r.Idle < 0 || c.IsSet("count") && r.Count == 0 {
		return errors.New("--count and --idle must be positive")
	}
	ctx, stop := untilInterrupted(c)
	defer stop()
	return r.Run(ctx, c.App.Writer)
}
