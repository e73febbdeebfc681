package cluster

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestStoredShapesStay(t *testing.T) {
	wiretest.WantShapes(t, map[string]reflect.Type{
		"identity": reflect.TypeFor[identity](), "member": reflect.TypeFor[Member](), "origin": reflect.TypeFor[origin](),
		"placement": reflect.TypeFor[placement](), "proposal": reflect.TypeFor[proposal](),
	})
}
