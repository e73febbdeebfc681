package cluster

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestStoredShapesStay(t *testing.T) {
	wiretest.WantShapes(t, map[string]reflect.Type{
		"identity": reflect.TypeFor[identity](), "member": reflect.TypeFor[Member](), "origin": reflect.TypeFor[lastProposal](),
		"placement": reflect.TypeFor[placement](), "proposal": reflect.TypeFor[proposal](),
	})
}

func TestSentShapesStay(t *testing.T) {
	wiretest.WantFrames(t, map[string]reflect.Type{
		"call":     reflect.TypeFor[call](),
		"reply":    reflect.TypeFor[directReply](),
		"progress": reflect.TypeFor[progress](),
		"enquiry":  reflect.TypeFor[enquiry](),
		"standing": reflect.TypeFor[enquiryAnswer](),
		"alarms":   reflect.TypeFor[resource.Alarms](),
	})
}
