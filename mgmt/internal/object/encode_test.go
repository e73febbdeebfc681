package object

import (
	"encoding/json"
	"strings"
	"testing"
)

func FuzzTextSurvivesEncoding(f *testing.F) {
	for _, text := range []string{"", `"\`, "\x00\n\x1f\x7f", "é€\u2028", "a\xffb"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var got map[string]string
		want := strings.ToValidUTF8(text, "\uFFFD")
		if err := json.Unmarshal(Append(nil, Object{text, text}, nil), &got); err != nil || got[want] != want || len(got) != 1 {
			t.Errorf("%q became %q: %v", text, got, err)
		}
	})
}

func TestColumns(t *testing.T) {
	o := Object{"a", 1.5, "b", []Object{{"c", nil, "d", []string(nil)}}}
	for columns, want := range map[string]string{
		"": `{"a":1.5,"b":[{"c":null,"d":[]}]}`, "x": `{}`, "b.d": `{"b":[{"d":[]}]}`,
		"b.d,b": `{"b":[{"c":null,"d":[]}]}`, "b,b.d": `{"b":[{"c":null,"d":[]}]}`,
	} {
		if got := string(Append(nil, o, ParseColumns(columns))); got != want {
			t.Errorf("%q: got %s, want %s", columns, got, want)
		}
	}
}
