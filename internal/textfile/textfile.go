// Package textfile reads text as editors and shells save it.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns UTF-8 with no byte-order mark, given UTF-8, or UTF-16 that has
// a mark. It refuses anything else. Line ends stay as they are.
func Decode(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil {
		return nil, err
	}
	// The library puts U+FFFD where UTF-16 is damaged, which would change a name or a password.
	wasUTF8 := utf8.Valid(raw)
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if bytes.IndexByte(line, 0) >= 0 || !wasUTF8 && bytes.ContainsRune(line, utf8.RuneError) {
			return nil, fmt.Errorf("line %d is neither UTF-8 nor UTF-16 with a byte-order mark: save the file as UTF-8", number)
		}
	}
	return text, nil
}

// Read decodes a file of at most limit bytes. Its errors name the file.
func Read(path string, limit int64) ([]byte, error) {
	raw, err := ReadRaw(path, limit)
	if err != nil {
		return nil, err
	}
	text, err := Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// ReadRaw is Read without the decoding.
func ReadRaw(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	raw, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	if int64(len(raw)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d bytes", path, limit)
	}
	return raw, nil
}
