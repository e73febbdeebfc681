package main

import (
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/cmd/leveret/internal/config"
)

var aliases = map[string][]string{"node-name": {"node"}}

// serveFlags leaves the variables to package config, so that a flag before the
// command is not beaten by its variable after it.
func serveFlags() (flags []cli.Flag) {
	for _, f := range config.Flags() {
		if f.IsSwitch {
			flags = append(flags, &cli.BoolFlag{Name: f.Name, Usage: f.Usage, DisableDefaultText: true})
		} else {
			flags = append(flags, &cli.StringFlag{Name: f.Name, Aliases: aliases[f.Name], Usage: f.Usage})
		}
	}
	return flags
}

// inputs takes a flag from either side of the command.
func inputs(c *cli.Context) config.Inputs {
	in := config.Inputs{Flags: map[string]string{}, Environ: os.Environ()}
	for _, level := range slices.Backward(c.Lineage()) {
		if level.Command != nil {
			for _, name := range level.LocalFlagNames() {
				in.Flags[name] = level.String(name)
			}
		}
	}
	return in
}
