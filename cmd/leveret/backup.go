package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
)

func backupCommand() *cli.Command {
	return &cli.Command{
		Name:  "backup",
		Usage: "copy a node's data folder, whether or not the node is running",
		Flags: []cli.Flag{
			dataDirFlag(),
			&cli.StringFlag{Name: "to", Usage: "write the copy to `NEWDIR`, which must be new or empty"},
		},
		Action: backup,
	}
}

func backup(c *cli.Context) error {
	dir, err := dataDir(c)
	if err != nil {
		return err
	}
	to := c.String("to")
	if to == "" {
		return errors.New("backup needs --to NEWDIR")
	}
	if err := broker.Backup(dir, to); err != nil {
		return err
	}
	_, err = fmt.Fprintf(c.App.Writer, "Backed up %s to %s.\n"+
		"If both are on one file system, they share files as hard links, and damage to one is damage to both:\n"+
		"copy the backup to another disk.\n", dir, to)
	return err
}
