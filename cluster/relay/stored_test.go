package relay

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestStoredShapesStay(t *testing.T) {
	wiretest.WantShapes(t, map[string]reflect.Type{"origin": reflect.TypeFor[storedOrigin]()})
}

func TestSentShapesStay(t *testing.T) {
	wiretest.WantFrames(t, map[string]reflect.Type{
		"requests": reflect.TypeFor[requestsFrame](),
		"events":   reflect.TypeFor[events](),
		"report":   reflect.TypeFor[report](),
		"piece":    reflect.TypeFor[pieceFrame](),
	})
}
