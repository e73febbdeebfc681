package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/cmd/leveret/internal/config"
	"github.com/leveret/leveret/persist"
)

func configCommand() *cli.Command {
	return &cli.Command{
		Name:  "config",
		Usage: "check the settings that serve would take, and print each with its source",
		Flags: serveFlags(), Action: printConfig,
	}
}

func printConfig(c *cli.Context) error {
	if c.Args().Present() {
		return fmt.Errorf("unknown argument %q: name a file with --config FILE", c.Args().First())
	}
	s, err := config.Load(inputs(c))
	if err != nil {
		return err
	}
	if s.Seed.Refusal != nil && !persist.HasStore(s.DataDir) {
		s.Warnings = append(s.Warnings, s.Seed.Refusal.Error()+". Until then, a new node does not start")
	}
	for _, warning := range s.Warnings {
		if _, err := fmt.Fprintln(c.App.ErrWriter, "warning:", warning); err != nil {
			return err
		}
	}
	return s.Print(c.App.Writer)
}
