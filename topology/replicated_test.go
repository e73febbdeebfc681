package topology

import (
	"reflect"
	"testing"

	"github.com/leveret/leveret/vhost"
)

// In a command, a nil pointer leaves a value alone and any other replaces it.
func TestACommandThatEmptiesAValueDoesSoOnEveryNode(t *testing.T) {
	for name, kind := range commandTypes {
		sent := reflect.New(kind).Elem()
		var pointers []reflect.StructField
		for _, f := range reflect.VisibleFields(kind) {
			if f.IsExported() && f.Type.Kind() == reflect.Pointer {
				sent.FieldByIndex(f.Index).Set(reflect.New(f.Type.Elem()))
				pointers = append(pointers, f)
			}
		}
		c, ofNode := sent.Interface().(Command)
		if !ofNode {
			c = InVHost{"/", sent.Interface().(vhost.Command)}
		}
		came, err := nameCommand(c).command()
		if err != nil {
			t.Fatal(err)
		}
		got := reflect.ValueOf(came)
		if !ofNode {
			got = reflect.ValueOf(came.(InVHost).Command)
		}
		for _, f := range pointers {
			if got.FieldByIndex(f.Index).IsNil() {
				t.Errorf("%s loses an empty %s on its way", name, f.Name)
			}
		}
	}
}
