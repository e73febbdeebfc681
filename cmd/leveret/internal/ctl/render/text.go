// Package render prints values and lists as rabbitmqctl does. Names come from
// clients, so nothing that it prints can start a row, a column or a terminal's
// escape sequence.
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text spells out what is not printable, as in \t or \x1b. It leaves
// backslashes alone, because scripts compare patterns with what they set.
func Text(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

// JSON encodes on one line a value that can be encoded, such as one that was decoded.
func JSON(value any) string {
	var text bytes.Buffer
	e := json.NewEncoder(&text)
	e.SetEscapeHTML(false)
	if err := e.Encode(value); err != nil {
		panic(err)
	}
	// The encoder lets DEL, the C1 controls and the marks of direction through.
	var out strings.Builder
	for _, r := range strings.TrimSuffix(text.String(), "\n") {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
