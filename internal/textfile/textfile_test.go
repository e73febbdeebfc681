package textfile

import (
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	for _, tc := range []struct{ rule, raw, want, failure string }{
		{"nothing", "", "", ""},
		{"UTF-8", "aé🐇\r\n", "aé🐇\r\n", ""},
		{"UTF-8 with a mark", "\xEF\xBB\xBFaé", "aé", ""},
		{"a replacement character that is meant", "a\uFFFD", "a\uFFFD", ""},
		{"Latin-1 after a mark", "\xEF\xBB\xBFa\ncaf\xE9", "", "line 2"},
		{"PowerShell's UTF-16", "\xFF\xFEa\x00\xE9\x00\x3D\xD8\x07\xDC", "aé🐇", ""},
		{"big-endian UTF-16", "\xFE\xFF\x00a\x00\xE9", "aé", ""},
		{"little-endian with no mark", "a\x00b\x00", "", "line 1 is neither UTF-8 nor UTF-16 with a byte-order mark"},
		{"big-endian with no mark", "\x00a\x00\xE9", "", "line 1"},
		{"Latin-1 is not guessed at", "a\ncaf\xE9\n", "", "line 2"},
		{"UTF-16 appended to UTF-8", "ab\nc\x00d\x00", "", "line 2"},
		{"UTF-32", "\xFF\xFE\x00\x00a\x00\x00\x00", "", "line 1"},
		{"half a unit", "\xFF\xFEa", "", "line 1"},
		{"half a pair", "\xFF\xFE\x3D\xD8", "", "line 1"},
		{"a wrong pair", "\xFF\xFE\x3D\xD8a\x00", "", "line 1"},
	} {
		got, err := Decode([]byte(tc.raw))
		if string(got) != tc.want || (err != nil) != (tc.failure != "") || err != nil && !strings.Contains(err.Error(), tc.failure) {
			t.Errorf("%s: got %q, %v", tc.rule, got, err)
		}
	}
}
