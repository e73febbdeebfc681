package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// quotedCharacter may be one of a password.
var quotedCharacter = regexp.MustCompile(` '.+?'+`)

func syntaxError(text []byte) error {
	var syntax *json.SyntaxError
	if err := json.Unmarshal(text, new(json.RawMessage)); !errors.As(err, &syntax) {
		return err
	}
	before := text[:min(max(int(syntax.Offset)-1, 0), len(text)-1)]
	line := 1 + bytes.Count(before, []byte("\n"))
	column := 1 + utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	cause := quotedCharacter.ReplaceAllString(syntax.Error(), "")
	if !strings.Contains(cause, "in string") && !strings.Contains(cause, "unexpected end") {
		cause = cmp.Or(explainStray(before, text[len(before):]), cause)
	}
	return fmt.Errorf("the definitions are not JSON: line %d, column %d: %s", line, column, cause)
}

// explainStray says what is wrong with the start of rest, which lies outside a string.
// It names no letter or digit, as a password may have lost its quotes.
func explainStray(before, rest []byte) string {
	stray, _ := utf8.DecodeRune(rest)
	switch {
	case stray == '/' || stray == '#':
		return "JSON has no comments"
	case (stray == '}' || stray == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		return "a comma may not come before " + string(stray)
	case bytes.HasPrefix(rest, []byte("```")):
		return "``` is a code fence of Markdown: remove those lines"
	case bytes.HasPrefix(rest, []byte("NaN")):
		return "JSON has no NaN"
	case bytes.HasPrefix(rest, []byte("Infinity")):
		return "JSON has no Infinity"
	case unicode.IsLetter(stray) || unicode.IsDigit(stray):
		return ""
	}
	return fmt.Sprintf("the character %q (%U) cannot stand here", stray, stray)
}
