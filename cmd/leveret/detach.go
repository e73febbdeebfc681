package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/leveret/leveret/broker"
)

const detachRisks = `This is for a cluster whose majority is gone for good, and it cannot be undone.
  - Confirmed messages and changes of topology that had not reached this node are lost.
  - Queues of which it has no replica are left empty.
  - Acknowledged messages may come back.
  - The other nodes must never start on their old data folders again.
Take a copy first, with leveret backup.`

func detachCommand() *cli.Command {
	return &cli.Command{
		Name: "detach", Usage: "make a stopped member of a cluster a single node, by force", Description: detachRisks,
		Flags:  []cli.Flag{dataDirFlag(), &cli.BoolFlag{Name: "accept-data-loss", Usage: "do it, knowing what may be lost"}},
		Action: detach,
	}
}

func detach(c *cli.Context) error {
	dir, err := dataDir(c)
	if err != nil {
		return err
	}
	if !c.Bool("accept-data-loss") {
		return errors.New("nothing was changed. " + detachRisks + "\nTo go on, add --accept-data-loss")
	}
	if err := broker.Detach(dir); err != nil {
		return err
	}
	_, err = fmt.Fprintf(c.App.Writer, "%s is now a single node's data folder.\n"+
		"Start it with --cluster-listen and no --cluster-peers to found a new cluster, and join the others on empty folders.\n", dir)
	return err
}
