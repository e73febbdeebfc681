package main

import (
	"embed"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl"
)

// completeVerb is how the scripts ask what may come next, so they hold no
// list of their own that could fall behind the program. urfave/cli's own
// completion would not do: after a "--" it runs the command that is being typed.
const completeVerb = "__complete"

//go:embed completions
var completionScripts embed.FS

var shells = []string{"bash", "zsh", "fish"}

func completionCommand() *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print a shell's completion script", ArgsUsage: strings.Join(shells, "|"),
		Action: func(c *cli.Context) error {
			script, err := completionScripts.ReadFile("completions/" + c.Args().First())
			if err != nil || c.NArg() != 1 {
				return errors.New("completion needs one of " + strings.Join(shells, ", "))
			}
			_, err = c.App.Writer.Write(script)
			return err
		},
	}
}

func completeCommand() *cli.Command {
	return &cli.Command{
		Name: completeVerb, Hidden: true, SkipFlagParsing: true, HideHelp: true,
		Action: func(c *cli.Context) error {
			words := c.Args().Slice()
			if len(words) == 0 {
				return nil
			}
			before, partial := words[:len(words)-1], words[len(words)-1]
			var out strings.Builder
			for _, candidate := range candidates(c.App, before, strings.HasPrefix(partial, "-")) {
				if strings.HasPrefix(candidate, partial) {
					out.WriteString(candidate + "\n")
				}
			}
			_, err := io.WriteString(c.App.Writer, out.String())
			return err
		},
	}
}

// candidates returns what may follow words. Nothing means a file's name.
func candidates(app *cli.App, words []string, wantFlag bool) (names []string) {
	flags, command := app.VisibleFlags(), ""
	for i := 0; i < len(words); i++ {
		if takesValue(flags, words[i]) {
			i++
			if i == len(words) {
				return nil
			}
			continue
		}
		found := app.Command(words[i])
		if found == nil || command != "" {
			continue
		}
		if found.Name == "ctl" {
			return ctl.Ctl.Complete(words[i+1:], wantFlag)
		}
		flags = found.VisibleFlags()
		command = found.Name
	}
	switch {
	case wantFlag:
		for _, f := range flags {
			names = append(names, "--"+f.Names()[0])
		}
	case command == "completion":
		return shells
	case command == "" || command == "help":
		for _, c := range app.VisibleCommands() {
			names = append(names, c.Name)
		}
	}
	return names
}

func takesValue(flags []cli.Flag, word string) bool {
	return strings.HasPrefix(word, "-") && slices.ContainsFunc(flags, func(f cli.Flag) bool {
		described, ok := f.(cli.DocGenerationFlag)
		return ok && described.TakesValue() && slices.Contains(f.Names(), strings.TrimLeft(word, "-"))
	})
}
