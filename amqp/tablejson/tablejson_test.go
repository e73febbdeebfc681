package tablejson

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
)

func TestRoundTrip(t *testing.T) {
	for text, want := range map[string]string{
		`{"b":[1,"x",null,{"c":true}],"a":9007199254740993,"f":0.5}`: `{"a":9007199254740993,"b":[1,"x",null,{"c":true}],"f":0.5}`,
		`[]`: `{}`, `null`: `{}`,
		`[1]`: "an object is needed", `"x"`: "an object is needed", `{"n":9223372036854775808}`: "does not fit",
		`{"` + strings.Repeat("n", 256) + `":1}`:                          "longer than 255",
		`{"a":` + strings.Repeat("[", 70) + strings.Repeat("]", 70) + `}`: "at most 64 deep",
	} {
		var table Table
		err := json.Unmarshal([]byte(text), &table)
		got, _ := json.Marshal(table)
		if err == nil && string(got) != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestValuesThatJSONLacks(t *testing.T) {
	got, err := json.Marshal(Table{
		{Name: "a", Value: []byte{0xFF}}, {Name: "b", Value: []byte("hi")}, {Name: "c", Value: float32(math.Inf(1))},
		{Name: "d", Value: amqp.Decimal{Scale: 2, Value: 150}}, {Name: "e", Value: amqp.Timestamp(7)}, {Name: "e", Value: "second"},
	})
	if want := `{"a":"Not UTF-8, base64 is: /w==","b":"hi","c":"+Inf","d":1.5,"e":7}`; string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
