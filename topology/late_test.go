package topology

import (
	"slices"
	"testing"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
)

type refusals []int

func (*refusals) Hold()                  {}
func (*refusals) Release()               {}
func (r *refusals) Refuse(indexes []int) { *r = append(*r, indexes...) }

// It was routed, so it is not returned, and the deletion has said that there was no message.
func TestAPublishThatIsTooLateForADeletionIfEmptyIsRefused(t *testing.T) {
	for ifEmpty, want := range map[bool]refusals{true: {1}, false: nil} {
		n := startNode(t)
		n.do(declare("stays"), declare("goes"))
		var batch publish.Batch
		n.route(&batch, "stays", record.Content{})
		n.route(&batch, "goes", record.Content{})
		n.do(vhost.DeleteQueue{Name: "goes", IfEmpty: ifEmpty})
		var got refusals
		batch.Deliver(&got)
		if !slices.Equal(got, want) {
			t.Errorf("with if-empty %t the refused are %v, want %v", ifEmpty, got, want)
		}
	}
}
