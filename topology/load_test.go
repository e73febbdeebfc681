package topology

import (
	"testing"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/vhost"
)

func TestUnreadableTopicPermissionAllowsNothing(t *testing.T) {
	n := startNode(t)
	everything := auth.Permission{User: "ann", VHost: "/", Configure: ".*", Write: ".*", Read: ".*"}
	topics := auth.TopicPermission{User: "ann", VHost: "/", Exchange: "amq.topic", Write: "^ann", Read: "^ann"}
	for _, c := range append(Seed(everything, auth.NewPassword(auth.SHA256, "secret"), nil), SetTopicPermission(topics)) {
		_, err := n.topology.Do("", c)
		n.must(err)
	}
	n.store.Write(func(w persist.ReplicaWriter) { w.Define(topicPermissionKey(topics), []byte{0xFF}) })
	n.restart()
	allows := n.topology.hosts["/"].grant("ann").TopicKeys(vhost.Write, "amq.topic")
	if allows == nil || allows("bob.secret") || allows("") {
		t.Error("the user may use topics that the lost permission forbade")
	}
}
