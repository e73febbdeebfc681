package replica

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestStoredShapesStay(t *testing.T) {
	wiretest.WantShapes(t, map[string]reflect.Type{"applied": reflect.TypeFor[appliedState](), "own": reflect.TypeFor[logState]()})
}

func TestSentShapesStay(t *testing.T) {
	wiretest.WantFrames(t, map[string]reflect.Type{
		"offer": reflect.TypeFor[offer](),
	})
}
