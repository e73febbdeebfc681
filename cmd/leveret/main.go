// Command leveret is a message broker for RabbitMQ's clients.
package main

import (
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/internal/version"
)

func main() {
	if err := newApp().Run(os.Args); err != nil {
		fmt.Fprintln(os.Stderr, "leveret:", err)
		os.Exit(1)
	}
}

func newApp() *cli.App {
	brief := func(_ *cli.Context, err error, _ bool) error { return fmt.Errorf("%w (see leveret --help)", err) }
	return &cli.App{
		Name:         "leveret",
		Usage:        "a message broker for RabbitMQ's clients",
		Description:  "With no command, it runs serve.",
		Version:      version.Leveret(),
		Flags:        serveFlags(),
		Action:       serve,
		OnUsageError: brief,
		Commands: []*cli.Command{
			{Name: "serve", Usage: "run a node", Flags: serveFlags(), Action: serve, OnUsageError: brief},
		},
	}
}
