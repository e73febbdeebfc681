package broker

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func TestOneMembersAlarmBlocksThePublishersOfAll(t *testing.T) {
	n1, n2, n3 := startThreeMembers(t)
	n1.fill("orders", 0, nil)
	conn, ch := n1.dial(adminLogin)
	notices := conn.NotifyBlocked(make(chan amqp091.Blocking, 4))
	noError(t, ch.Confirm(false))
	const publish, body = "/api/exchanges/%2F/amq.fanout/publish", `{"routing_key":"","payload":"","payload_encoding":"string","properties":{}}`
	for short, relieve := range map[*diskNode]func(){n2: func() { n2.SetDiskFreeLimit(1) }, n3: func() { noError(t, n3.Close()) }} {
		short.SetDiskFreeLimit(math.MaxInt64)
		n1.awaitText("a node is low on disk", func() string { return n1.wantAPI("POST", publish, body) })
		confirm, err := ch.PublishWithDeferredConfirm("", "orders", false, false, amqp091.Publishing{})
		noError(t, err)
		if notice := receive(t, notices); notice.Reason != "low on disk" || confirm.Acked() {
			t.Fatalf("the notice is %+v, and the publish is confirmed: %v", notice, confirm.Acked())
		}
		n1.wantCtl(true, "", "check_local_alarms")
		relieve()
		if notice := receive(t, notices); notice.Active || !confirm.Wait() {
			t.Fatalf("after the alarm the notice is %+v, and the publish is confirmed: %v", notice, confirm.Acked())
		}
	}
}

func TestAMemberStartsOnlyAsItself(t *testing.T) {
	own := memberConfigs(t, 1)[0]
	n := startDiskNode(t, own)
	n.fill("orders", 2, nil)
	renamed, moved, copied, copiedAtRest := own, own, own, own
	renamed.NodeName, moved.ClusterListen = "other@test", memberConfigs(t, 1)[0].ClusterListen
	copied.DataDir, copiedAtRest.DataDir = filepath.Join(t.TempDir(), "copy"), filepath.Join(t.TempDir(), "copy")
	noError(t, Backup(own.DataDir, copied.DataDir))
	noError(t, n.Close())
	noError(t, Backup(own.DataDir, copiedAtRest.DataDir))
	for _, refused := range []struct {
		config Config
		reason string
	}{{renamed, "give --node n1@test"}, {moved, "reach it on port"}, {copied, "leveret detach"}, {copied, "is a copy"}, {copiedAtRest, "is a copy"}} {
		_, err := tryDiskNode(t, refused.config)
		wantError(t, err, refused.reason)
	}

	noError(t, Detach(copied.DataDir))
	for _, c := range []Config{own, copied, copied} { // a detached copy founds a cluster, and is then its member
		n = startDiskNode(t, c)
		n.awaitCtl("orders\t2", "list_queues")
		noError(t, n.Close())
	}
}

func TestWhatLostItsMajorityIsShownAndForced(t *testing.T) {
	nodes := startMembers(t, 5)
	first := nodes[0]
	ch := first.fill("lone", 1, amqp091.Table{"x-queue-type": "quorum", "x-quorum-initial-group-size": int32(1)})
	noError(t, ch.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, amqp091.Table{"x-delayed-type": "fanout"}))
	confirm, err := ch.PublishWithDeferredConfirm("later", "", false, false, amqp091.Publishing{Headers: amqp091.Table{"x-delay": int32(3_600_000)}})
	if noError(t, err); !confirm.Wait() {
		t.Fatal("the delayed message was nacked")
	}
	var others []*diskNode
	a := first.app.Load()
	storage := a.topology.VHost("/").Delayed("later")
	first.awaitText("[true true true]", func() string {
		var current []bool
		for _, r := range a.cluster.Locate(storage).Replicas {
			current = append(current, r.InSync && r.Lag == 0)
		}
		return fmt.Sprint(current)
	})
	for _, r := range a.cluster.Locate(storage).Replicas {
		if i := slices.IndexFunc(nodes, func(n *diskNode) bool { return n.config.NodeName == r.Name }); i > 0 {
			others = append(others, nodes[i])
		}
	}
	noError(t, first.Close())
	noError(t, others[0].Close())

	n := others[1]
	n.awaitText(`"kind":"exchange","vhost":"/","name":"later"`, func() string { return n.wantAPI("GET", "/api/attention", "") })
	n.wantAPI("GET", "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", "", "503", "exchange 'later' in vhost '/'")
	n.wantAPI("GET", "/metrics", "", "\nleveret_cluster_queues_without_leader 2\n")
	n.wantCtl(false, "2 of the queues have no majority", "forget_cluster_node", "n1")
	n.wantCtl(false, "no exchange 'amq.fanout' with replicas", "force_exchange", "amq.fanout", n.config.NodeName, "--accept-data-loss")
	n.wantCtl(true, "", "force_exchange", "later", n.config.NodeName, "--accept-data-loss")
	n.awaitText(`"messages_delayed":1`, func() string { return n.wantAPI("GET", "/api/exchanges/%2F/later", "") })
	n.wantCtl(false, "such as queue 'lone'", "forget_cluster_node", "n1")
	n.wantCtl(true, "", "forget_cluster_node", "n1", "--accept-data-loss")
	n.awaitCtl("lone\trunning\t0", "list_queues", "name", "state", "messages")
	n.awaitText("200", func() string {
		return n.wantAPI("GET", "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", "")[:3]
	})
}
