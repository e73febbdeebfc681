package ctl

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/render"
)

const (
	clusterPoll      = 200 * time.Millisecond
	progressInterval = 5 * time.Second
	acceptLoss       = "accept-data-loss"
	// namedAtMost is how many queues a failed check lists.
	namedAtMost = 20
)

func clusterVerbs() []verb {
	byForce := []option{{acceptLoss, "", "", "do it, though confirmed messages that the node lacks are lost"}}
	return []verb{
		{name: "cluster_status", about: "describe the cluster and its nodes", run: clusterStatus, readOnly: true},
		{name: "quorum_status", args: "QUEUE", about: "list a queue's replicas, and how far behind each is", run: quorumStatus, readOnly: true},
		{name: "check_if_node_is_quorum_critical", about: "check that the node may be stopped now", readOnly: true,
			run: clusterCheck("node-is-quorum-critical", "Node %s may be stopped")},
		{name: "check_in_majority", about: "check that it is in touch with a majority", readOnly: true,
			run: clusterCheck("in-majority", "Node %s is in touch with a majority")},
		{name: "join_cluster", args: "ADDRESS", about: "have a node with no queues join the member at HOST:PORT", run: joinCluster, timeout: longTimeout},
		{name: "forget_cluster_node", args: "NODE", about: "remove a node, and wait until it has gone", run: forgetNode, timeout: longTimeout,
			options: []option{{acceptLoss, "", "", "restart the queues that have no majority without it from another node's copy, or empty"}}},
		{name: "drain", args: "[NODE]", about: "have a node lead no queue, and wait until it leads none", run: drain},
		{name: "revive", args: "[NODE]", about: "undo drain", run: func(c *call) error {
			_, err := c.changeMember("revive", "Reviving node %s ...")
			return err
		}},
		{name: "rebalance", args: "[WHAT]", about: "even out the nodes' leaders (the default) or replicas", run: rebalance, words: []string{"leaders", "replicas"}},
		{name: "move_leader", args: "QUEUE NODE", about: "have a node lead a queue", run: moveLeader},
		{name: "force_queue", args: "QUEUE NODE", about: "restart a queue that has lost its majority from one node's copy", run: force("queue"), options: byForce},
		{name: "force_exchange", args: "EXCHANGE NODE", about: "the same for an exchange's delayed messages and keys", run: force("exchange"), options: byForce},
	}
}

// membership is empty on a single node.
type membership struct {
	State    string `json:"state"`
	Address  string `json:"address"`
	Leads    int    `json:"queues_led"`
	Replicas int    `json:"replicas"`
}

func quorumStatus(c *call) error {
	var q struct{ Replicas []remote.Object }
	c.banner("Replicas of queue '%s' in vhost '%s' ...", c.args[0], c.vhost())
	if err := c.node.Get(remote.API("queues", c.vhost(), c.args[0]).With("columns", "replicas"), &q); err != nil {
		return orMissing(err, c.noQueue(exitData))
	}
	if q.Replicas == nil {
		return failf(exitData, "queue '%s' is not replicated", c.args[0])
	}
	columns := []string{"node", "leader", "online", "voter", "in_sync", "lag"}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(table, strings.Join(columns, "\t"))
	for _, r := range q.Replicas {
		var cells []string
		for _, name := range columns {
			cells = append(cells, render.Text(fmt.Sprint(r[name])))
		}
		_, _ = fmt.Fprint(table, "\n", strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return c.answer(q.Replicas, strings.Split(text.String(), "\n")...)
}

func clusterCheck(name, passed string) func(*call) error {
	return func(c *call) error {
		node, err := c.nodeBanner("Checking node %s ...")
		if err != nil {
			return err
		}
		err = c.node.Get(remote.API("health", "checks", name), nil)
		if remote.Status(err) == http.StatusServiceUnavailable {
			return failf(exitUnavailable, "%v", err).advise(namedQueues(err)...)
		}
		if err != nil {
			return err
		}
		return c.passed(passed, node)
	}
}

func namedQueues(err error) (lines []string) {
	if refusal, ok := errors.AsType[*remote.Refusal](err); ok {
		for _, q := range refusal.Queues[:min(len(refusal.Queues), namedAtMost)] {
			lines = append(lines, q.Text("readable_name"))
		}
	}
	return lines
}

func joinCluster(c *call) error {
	if !c.node.IsLocal() {
		return failf(exitUsage, "join_cluster needs --data-dir, as the node's HTTP listener closes meanwhile")
	}
	if _, err := c.nodeBanner("Clustering node %s with %s", c.args[0]); err != nil {
		return err
	}
	return c.node.Join(c.args[0])
}

// changeMember acts on the node that the argument names, or else on this one.
func (c *call) changeMember(action, banner string) (name string, err error) {
	if len(c.args) > 0 {
		name = c.args[0]
	} else {
		name, err = c.node.Name()
	}
	if err != nil {
		return "", err
	}
	c.banner(banner, name)
	path := remote.API("nodes", name, action)
	if c.on(acceptLoss) {
		path = path.With("accept_data_loss", "true")
	}
	return name, c.node.Do(http.MethodPost, path, nil, nil)
}

// await asks until nothing is left to wait for, which the answer would describe.
func (c *call) await(left func() (string, error)) error {
	start := time.Now()
	told := start
	for {
		what, err := left()
		switch {
		case err != nil || what == "":
			return err
		case time.Since(start) > c.timeout:
			return failf(exitTimeout, "after %s, %s", c.timeout, what)
		case time.Since(told) > progressInterval:
			c.banner("Waiting: %s ...", what)
			told = time.Now()
		}
		time.Sleep(clusterPoll)
	}
}

func (c *call) membership(name string) (membership, error) {
	var n nodeState
	err := c.node.Get(remote.API("nodes", name).With("columns", "membership"), &n)
	return n.Membership, err
}

func drain(c *call) error {
	name, err := c.changeMember("drain", "Draining node %s ...")
	if err != nil {
		return err
	}
	return c.await(func() (string, error) {
		m, err := c.membership(name)
		if m.Leads > 0 {
			return fmt.Sprintf("the node still leads %d of the queues, which have no other replica that is in sync and on a node that is not drained", m.Leads), err
		}
		return "", err
	})
}

func forgetNode(c *call) error {
	own, err := c.node.Name()
	if err != nil {
		return err
	}
	if isNamed(own, c.args[0]) {
		return failf(exitUsage, "a node cannot watch its own removal: send forget_cluster_node to another member")
	}
	name, err := c.changeMember("forget", "Removing node %s from the cluster")
	if remote.Status(err) == http.StatusBadRequest {
		return failf(exitData, "%v", err).advise(fmt.Sprintf("See '%s help forget_cluster_node'.", c.tool.manager()))
	}
	if err != nil {
		return err
	}
	return c.await(func() (string, error) {
		m, err := c.membership(name)
		if remote.IsMissing(err) {
			return "", nil
		}
		if remote.Status(err) == http.StatusServiceUnavailable { // it is just stopping
			err = nil
		}
		return fmt.Sprintf("the node is still a member, with %d replicas", m.Replicas), err
	})
}

func rebalance(c *call) error {
	what := "leaders"
	if len(c.args) > 0 {
		what = c.args[0]
	}
	if what != "leaders" && what != "replicas" {
		return failf(exitUsage, "rebalance takes leaders or replicas")
	}
	var answer struct{ Moves int }
	if err := c.node.Do(http.MethodPost, remote.API("rebalance", what), nil, &answer); err != nil {
		return err
	}
	return c.result(fields{"moves": answer.Moves}, fmt.Sprintf("Moves of %s started: %d", what, answer.Moves))
}

func moveLeader(c *call) error {
	c.banner("Moving the leader of queue '%s' in vhost '%s' to node %s ...", c.args[0], c.vhost(), c.args[1])
	if err := c.placeOnNode("queue", "leader", fields{}); err != nil {
		return err
	}
	return c.await(func() (string, error) {
		var q struct{ Leader string }
		err := c.node.Get(remote.API("queues", c.vhost(), c.args[0]).With("columns", "leader"), &q)
		if err != nil || isNamed(q.Leader, c.args[1]) {
			return "", err
		}
		return "the leader has not moved", nil
	})
}

// isNamed also takes the part of a node's name before its @.
func isNamed(node, name string) bool { return node == name || strings.HasPrefix(node, name+"@") }

func force(kind string) func(*call) error {
	return func(c *call) error {
		if !c.on(acceptLoss) {
			return failf(exitUsage, "confirmed messages that node %s lacks would be lost, and all if it has no replica: to go on, add --accept-data-loss", c.args[1])
		}
		c.banner("Forcing %s '%s' in vhost '%s' onto the copy of node %s ...", kind, c.args[0], c.vhost(), c.args[1])
		return c.placeOnNode(kind, "force", fields{"accept_data_loss": true})
	}
}

// placeOnNode asks for the node first, to tell which of the two arguments is missing.
func (c *call) placeOnNode(kind, action string, body fields) error {
	if _, err := c.membership(c.args[1]); err != nil {
		return orMissing(err, failf(exitData, "no node '%s' in the cluster", c.args[1]))
	}
	body["node"] = c.args[1]
	err := c.node.Do(http.MethodPost, remote.API(kind+"s", c.vhost(), c.args[0], action), body, nil)
	return orMissing(err, failf(exitData, "vhost '%s' has no %s '%s' with replicas", c.vhost(), kind, c.args[0]))
}
