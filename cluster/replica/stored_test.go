package replica

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestStoredShapesStay(t *testing.T) {
	wiretest.WantShapes(t, map[string]reflect.Type{"applied": reflect.TypeFor[applied](), "own": reflect.TypeFor[own]()})
}

func TestSentShapesStay(t *testing.T) {
	wiretest.WantFrames(t, map[string]reflect.Type{
		"offer": reflect.TypeFor[offer](),
	})
}
