package mesh

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/internal/wire/wiretest"
)

func TestSentShapesStay(t *testing.T) {
	wiretest.WantFrames(t, map[string]reflect.Type{
		"greeting": reflect.TypeFor[greeting](),
		"answer":   reflect.TypeFor[answer](),
	})
}
