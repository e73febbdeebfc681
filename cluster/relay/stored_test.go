package relay

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestStoredShapesStay(t *testing.T) {
	wiretest.WantShapes(t, map[string]reflect.Type{"origin": reflect.TypeFor[storedOrigin]()})
}
