package topology

import (
	"maps"
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestStoredShapesStay(t *testing.T) {
	types := maps.Clone(commandTypes)
	types["proposal"] = reflect.TypeFor[proposal]()
	wiretest.WantShapes(t, types)
}
