package amqp

import (
	"encoding/binary"
	"unicode/utf8"
)

// MaxShortString is the most bytes that a name, a routing key or a tag can have.
const MaxShortString = 255

func cutUint8(b []byte) (v uint8, rest []byte, ok bool) {
	if len(b) < 1 {
		return 0, nil, false
	}
	return b[0], b[1:], true
}

func cutUint64(b []byte) (v uint64, rest []byte, ok bool) {
	if len(b) < 8 {
		return 0, nil, false
	}
	return binary.BigEndian.Uint64(b), b[8:], true
}

// cutShort splits off the bytes behind a one-byte length. Like every view in
// this package, s has no spare capacity: appending to it cannot overwrite rest.
func cutShort(b []byte) (s, rest []byte, ok bool) {
	if len(b) == 0 || int(b[0]) >= len(b) {
		return nil, nil, false
	}
	end := 1 + int(b[0])
	return b[1:end:end], b[end:], true
}

// cutLong splits off the bytes behind a four-byte length.
func cutLong(b []byte) (s, rest []byte, ok bool) {
	if len(b) < 4 {
		return nil, nil, false
	}
	end := 4 + uint64(binary.BigEndian.Uint32(b))
	if end > uint64(len(b)) {
		return nil, nil, false
	}
	return b[4:end:end], b[end:], true
}

// appendShort appends a short string. One that is too long is cut, because a
// length that wrapped around would make the peer misread all that follows.
func appendShort[S string | []byte](dst []byte, s S) []byte {
	if len(s) > MaxShortString {
		s = truncate(s, MaxShortString)
	}
	return append(append(dst, byte(len(s))), s...)
}

func appendLong[S string | []byte](dst []byte, s S) []byte {
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(s))), s...)
}

// truncate cuts s, which is longer than limit, without splitting a rune.
func truncate[S string | []byte](s S, limit int) S {
	for end := limit; end > limit-utf8.UTFMax; end-- {
		if utf8.RuneStart(s[end]) {
			return s[:end]
		}
	}
	return s[:limit] // not UTF-8, so there is no rune to split
}

// beginLong leaves room for a four-byte length that is not yet known, and
// returns where the content starts, for endLong.
func beginLong(dst []byte) (out []byte, start int) {
	return append(dst, 0, 0, 0, 0), len(dst) + 4
}

// endLong fills in the length of what was appended since beginLong.
func endLong(dst []byte, start int) []byte {
	binary.BigEndian.PutUint32(dst[start-4:], uint32(len(dst)-start))
	return dst
}

func boolByte(b bool) byte {
	if b {
		return 1
	}
	return 0
}
