package export

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"
)

func FuzzPartsAreThoseOfTheLibrary(f *testing.F) {
	for _, text := range []string{
		`[]`, `{ }`, `[ 1 , -2e3,null ]`, `["a,b", "c\":", "\\", "]"]`, `[{"a": [1, {"b": "}"}]}, []]`,
		"{\n\"a\\u0062\" :\t{\"c\": 1, \"d\": 2}, \"\": \"\xff\", \"\xff\": \":\"}",
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if !json.Valid(text) {
			return
		}
		text = bytes.TrimSpace(text)
		if text[0] != '[' && text[0] != '{' {
			return
		}
		got := slices.Collect(partsOf(text))
		var want [][]byte
		decoder := json.NewDecoder(bytes.NewReader(text))
		_, _ = decoder.Token()
		for decoder.More() {
			if text[0] == '{' && len(want) < len(got) {
				name, _ := decoder.Token()
				got[len(want)] = unquote(got[len(want)])
				want = append(want, []byte(name.(string)))
			}
			var value json.RawMessage
			if err := decoder.Decode(&value); err != nil {
				t.Fatal(err)
			}
			want = append(want, value)
		}
		if !slices.EqualFunc(got, want, bytes.Equal) {
			t.Errorf("the parts are %q, want %q", got, want)
		}
	})
}
