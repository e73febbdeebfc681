package main

import (
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/cmd/leveret/internal/config"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl"
)

func ctlCommand() *cli.Command {
	return &cli.Command{
		Name:  "ctl",
		Usage: "manage a running node, with rabbitmqctl's commands",
		// Its options follow rabbitmqctl's rules, and it has its own help.
		SkipFlagParsing: true, HideHelp: true,
		Action: func(c *cli.Context) error {
			args := c.Args().Slice()
			if c.IsSet("data-dir") { // before the command
				args = append([]string{"--data-dir", c.String("data-dir")}, args...)
			}
			return exitStatus(runTool(ctl.Ctl, args, c.App.Writer, c.App.ErrWriter))
		},
	}
}

func runTool(tool ctl.Tool, args []string, stdout, stderr io.Writer) int {
	dataDir := func() (string, error) { return config.DataDir(config.Inputs{Environ: os.Environ()}) }
	return tool.Run(args, ctl.Environment{Stdin: os.Stdin, Stdout: stdout, Stderr: stderr, Getenv: os.Getenv, DataDir: dataDir})
}
