// Command leveret is a message broker for RabbitMQ's clients.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/cmd/leveret/internal/config"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl"
	"github.com/leveret/leveret/internal/version"
)

func main() { os.Exit(run(os.Args, os.Stdout, os.Stderr)) }

// exitStatus ends a command that has said all there is to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func run(args []string, stdout, stderr io.Writer) int {
	if tool, ok := ctl.ToolNamed(args[0]); ok {
		return runTool(tool, args[1:], stdout, stderr)
	}
	app := newApp()
	app.Writer = stdout
	app.ErrWriter = stderr
	err := app.Run(args)
	if status, hasStatus := errors.AsType[exitStatus](err); hasStatus {
		return int(status)
	}
	if err != nil {
		_, _ = fmt.Fprintln(stderr, "leveret:", err)
		return 1
	}
	return 0
}

func newApp() *cli.App {
	app := &cli.App{
		Name:         "leveret",
		Usage:        "a message broker for RabbitMQ's clients",
		Description:  "With no command, it runs serve.",
		Version:      version.WithCommit(),
		Flags:        serveFlags(),
		Action:       serve,
		OnUsageError: usageError,
		// A flag's value may hold a comma.
		DisableSliceFlagSeparator: true,
		Commands: []*cli.Command{
			{Name: "serve", Usage: "run a node", Flags: serveFlags(), Action: serve},
			ctlCommand(),
			configCommand(),
			checkCommand(),
			backupCommand(),
			detachCommand(),
			migrateCommand(),
			publishCommand(),
			consumeCommand(),
			perfCommand(),
			completionCommand(),
			completeCommand(),
		},
	}
	for _, command := range app.Commands {
		command.OnUsageError = usageError
	}
	return app
}

// usageError takes the place of the whole help, which would hide the error.
func usageError(c *cli.Context, err error, _ bool) error {
	return fmt.Errorf("%w (see %s --help)", err, c.Command.HelpName)
}

func dataDirFlag() cli.Flag {
	usage := fmt.Sprintf("the node's data folder is `DIR` (default: %s) [$LEVERET_DATA_DIR]", broker.DefaultConfig().DataDir)
	return &cli.StringFlag{Name: "data-dir", Usage: usage}
}

// dataDir refuses arguments, as a folder given as one would leave the default in force.
func dataDir(c *cli.Context) (string, error) {
	if c.Args().Present() {
		return "", fmt.Errorf("unknown argument %q (see leveret %s --help)", c.Args().First(), c.Command.Name)
	}
	return config.DataDir(inputs(c))
}
