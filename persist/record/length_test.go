package record

import (
	"bytes"
	"testing"
)

func TestNoNameMakesALengthWrap(t *testing.T) {
	for _, length := range []int{255, 256, 300} {
		name := bytes.Repeat([]byte{'k'}, length)
		c := Content{Exchange: name, RoutingKey: name, Properties: []byte{0, 0}, Body: []byte("body"), TTL: Never}
		m := Message(c.Append(nil))
		var got Content
		m.Open(&got)
		if len(m) != c.Size() || !bytes.Equal(got.RoutingKey, name[:255]) || !bytes.Equal(got.Properties, c.Properties) || string(got.Body) != "body" {
			t.Errorf("with names of %d bytes, the message is %+v", length, got)
		}
		if err := c.CheckLengths(c.BodySize()); (err == nil) != (length == 255) {
			t.Errorf("with names of %d bytes, CheckLengths returns %v", length, err)
		}
	}
}
