package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/topology"
)

// The exit statuses of check. 1 is any other failure, and 2 is Go's for a panic.
const (
	statusDamagedFile   = 3
	statusDamagedRecord = 4
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "verify a stopped node's data folder, without changing it",
		Description: "The exit status is 0 if the store is whole, 3 if a file is damaged or missing,\n" +
			"4 if records contradict each other, and 1 if the check or the salvage could not be done.",
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.StringFlag{Name: "salvage", Usage: "also copy what is readable into the new folder `NEWDIR`"},
		},
		Action: check,
	}
}

func check(c *cli.Context) error {
	dir, err := dataDir(c)
	if err != nil {
		return err
	}
	to := c.String("salvage")
	var report persist.Report
	switch {
	case to != "":
		report, err = persist.Salvage(dir, to, &topology.Catalog{}, replica.LogReader{})
	case c.IsSet("salvage"):
		return errors.New("--salvage needs the name of a new folder")
	default:
		report, err = persist.Check(dir, &topology.Catalog{}, replica.LogReader{})
	}
	if errors.Is(err, persist.ErrRunning) {
		return fmt.Errorf("%w: stop it, or check a copy made by leveret backup", err)
	}
	if err != nil {
		return err
	}

	var out strings.Builder
	status := printFindings(&out, dir, report)
	if to != "" {
		printSalvage(&out, to, report)
	} else if status != 0 {
		fmt.Fprintln(&out, "To copy what is readable and see what is lost, add --salvage NEWDIR.")
	}
	if _, err := io.WriteString(c.App.Writer, out.String()); err != nil || status == 0 {
		return err
	}
	return exitStatus(status)
}

func printFindings(out *strings.Builder, dir string, r persist.Report) (status int) {
	switch {
	case len(r.Files) > 0:
		status = statusDamagedFile
		fmt.Fprintf(out, "%s has damaged or missing files:\n", dir)
	case len(r.Problems) > 0:
		status = statusDamagedRecord
		fmt.Fprintf(out, "%s has whole files, but its records do not agree:\n", dir)
	default:
		fmt.Fprintf(out, "%s is whole: %s, %s.\n", dir, plural(int64(r.Queues), "queue"), plural(r.Messages, "message"))
	}
	for _, line := range append(r.Files, r.Problems...) {
		fmt.Fprintf(out, "  %s\n", line)
	}
	if r.MoreProblems > 0 {
		fmt.Fprintf(out, "  and %d more\n", r.MoreProblems)
	}
	return status
}

func printSalvage(out *strings.Builder, to string, r persist.Report) {
	fmt.Fprintf(out, "Salvaged %s and %s into %s.\n", plural(int64(r.Queues), "queue"), plural(r.Messages, "message"), to)
	for _, l := range r.Losses {
		fmt.Fprintf(out, "  %s: kept %d", l.Queue, l.Kept)
		if l.Lost > 0 {
			fmt.Fprintf(out, ", lost at least %d", l.Lost)
		} else {
			fmt.Fprint(out, ", may have lost some")
		}
		if l.Extra > 0 {
			fmt.Fprintf(out, "; that includes %d that it did not count", l.Extra)
		}
		if l.Adopted {
			fmt.Fprint(out, "; its own name and settings are lost, or it had been deleted")
		}
		fmt.Fprintln(out)
	}
	if len(r.Losses) > 0 {
		fmt.Fprintln(out, "In these queues, messages that were acknowledged or purged may come back, marked as redelivered.")
	}
	if r.DefinitionsAtRisk {
		fmt.Fprintln(out, "Queues, exchanges, bindings, policies and users may be missing, and deleted ones may be back.")
	}
}

func plural(n int64, noun string) string {
	return fmt.Sprintf("%d %s", n, english.PluralWord(int(n), noun, ""))
}
