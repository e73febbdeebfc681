package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"
)

// echoTime is how long a second signal counts as the first. Wrappers such as
// timeout and sudo send it both to the process and to its group.
const echoTime = time.Second

// untilSignalled ends at a signal to stop, once heard has been told of it. A
// later one ends the process at once.
func untilSignalled(parent context.Context, heard func(os.Signal)) (context.Context, func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer signal.Stop(signals)
		select {
		case s := <-signals:
			heard(s)
			cancel()
			time.Sleep(echoTime)
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// untilInterrupted is for commands that must tidy up, also when their reader has gone.
func untilInterrupted(c *cli.Context) (context.Context, func()) {
	signal.Ignore(syscall.SIGPIPE)
	return untilSignalled(c.Context, func(os.Signal) {})
}
