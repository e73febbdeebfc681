package broker_test

import (
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/record"
)

func TestDamagedPartOfATransactionGivesANotice(t *testing.T) {
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	store := n.insides.Store
	store.RaiseFormat()
	store.KeepChunks([]record.Chunk{{VHost: "/", Data: store.PutBlob([]byte("not messages"))}})
	record.Sync(store)
	n.stop()
	n.start()
	notices := n.insides.Store.Trouble().Notices
	if len(notices) != 1 || !strings.Contains(notices[0].Problem, `transaction in the vhost "/"`) {
		t.Errorf("the notices are %+v", notices)
	}
}
