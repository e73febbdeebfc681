package export

import (
	"bytes"
	"encoding/json"
	"iter"
	"unicode/utf8"
)

// This file takes apart JSON that is known to be valid, and copies nothing. A
// json.Decoder for each entry would make several kilobytes of garbage.

// partsOf yields the elements of a list, or an object's names and values in turn.
func partsOf(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		rest := text[1 : len(text)-1]
		for len(bytes.TrimSpace(rest)) > 0 {
			end := partEnd(rest)
			if !yield(bytes.TrimSpace(rest[:end])) {
				return
			}
			rest = rest[min(end+1, len(rest)):]
		}
	}
}

// partEnd returns the offset of the first comma or colon that is in no value, or else the length.
func partEnd(text []byte) int {
	depth := 0
	inString := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		case depth == 0 && (c == ',' || c == ':'):
			return i
		}
	}
	return len(text)
}

// unquote returns the text of a JSON string.
func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 && utf8.Valid(quoted) {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // it is valid
	return []byte(text)
}
