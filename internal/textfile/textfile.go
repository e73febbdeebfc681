// Package textfile reads text as editors and shells save it.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\uFEFF"

// Decode returns UTF-8 with no byte-order mark, given UTF-8 or UTF-16 of either
// order. UTF-16 needs no mark if it starts with ASCII. Line ends stay as they are.
func Decode(raw []byte) (text []byte, err error) {
	switch text = raw; {
	case len(raw) < 2:
	case raw[0] == 0xFF && raw[1] == 0xFE, raw[0] != 0 && raw[1] == 0:
		text, err = fromUTF16(raw, binary.LittleEndian)
	case raw[0] == 0xFE && raw[1] == 0xFF, raw[0] == 0 && raw[1] != 0:
		text, err = fromUTF16(raw, binary.BigEndian)
	}
	if err != nil {
		return nil, err
	}
	text = bytes.TrimLeft(text, byteOrderMark)
	if utf8.Valid(text) && bytes.IndexByte(text, 0) < 0 {
		return text, nil
	}
	line := 1
	for l := range bytes.Lines(text) {
		if !utf8.Valid(l) || bytes.IndexByte(l, 0) >= 0 {
			break
		}
		line++
	}
	return nil, fmt.Errorf("line %d is not UTF-8 or UTF-16 text: save the file as UTF-8", line)
}

func fromUTF16(raw []byte, order binary.ByteOrder) ([]byte, error) {
	damaged := errors.New("the text starts as UTF-16, but is cut short or goes on in another encoding: save the file as UTF-8")
	if len(raw)%2 != 0 {
		return nil, damaged
	}
	text := make([]byte, 0, len(raw)/2)
	for ; len(raw) > 0; raw = raw[2:] {
		r := rune(order.Uint16(raw))
		if utf16.IsSurrogate(r) {
			if raw = raw[2:]; len(raw) == 0 {
				return nil, damaged
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(raw))); r == utf8.RuneError {
				return nil, damaged
			}
		}
		text = utf8.AppendRune(text, r)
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
