package object

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// MarshalJSON implements json.Marshaler.
func (o Object) MarshalJSON() ([]byte, error) { return Append(nil, o, nil), nil }

// Append encodes the chosen columns of a value. It panics on one that JSON
// cannot hold, which no request can bring about.
func Append(dst []byte, value any, columns Columns) []byte {
	switch v := value.(type) {
	case nil:
		return append(dst, "null"...)
	case string:
		return appendString(dst, v)
	case bool:
		return strconv.AppendBool(dst, v)
	case int:
		return strconv.AppendInt(dst, int64(v), 10)
	case int64:
		return strconv.AppendInt(dst, v, 10)
	case float64:
		return appendFloat(dst, v)
	case Object:
		return appendObject(dst, v, columns)
	case []Object:
		return appendArray(dst, v, columns)
	case []string:
		return appendArray(dst, v, nil)
	case map[string]any:
		if columns != nil {
			var o Object
			for _, name := range slices.Sorted(maps.Keys(v)) {
				o = append(o, name, v[name])
			}
			return appendObject(dst, o, columns)
		}
	}
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return append(dst, text...)
}

func appendObject(dst []byte, o Object, columns Columns) []byte {
	dst = append(dst, '{')
	start := len(dst)
	for i := 0; i < len(o); i += 2 {
		name := o[i].(string)
		inner, chosen := columns[name]
		if columns != nil && !chosen {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = appendString(dst, name)
		dst = append(dst, ':')
		dst = Append(dst, o[i+1], inner)
	}
	return append(dst, '}')
}

func appendArray[T any](dst []byte, elements []T, columns Columns) []byte {
	dst = append(dst, '[')
	for i, element := range elements {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = Append(dst, element, columns)
	}
	return append(dst, ']')
}

// appendFloat keeps the point in a whole number, as clients with types expect.
func appendFloat(dst []byte, f float64) []byte {
	if whole := int64(f); float64(whole) == f {
		return append(strconv.AppendInt(dst, whole, 10), ".0"...)
	}
	return strconv.AppendFloat(dst, f, 'g', -1, 64)
}

func appendString(dst []byte, s string) []byte {
	dst = append(dst, '"')
	dst = AppendEscaped(dst, strings.ToValidUTF8(s, "\uFFFD"))
	return append(dst, '"')
}

// AppendEscaped appends text as the inside of a JSON string. The text may be
// any piece of valid UTF-8, even one that ends within a character.
func AppendEscaped[T string | []byte](dst []byte, text T) []byte {
	const hex = "0123456789abcdef"
	copied := 0
	for i := range len(text) {
		c := text[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst = append(dst, text[copied:i]...)
		copied = i + 1
		if c < ' ' {
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		} else {
			dst = append(dst, '\\', c)
		}
	}
	return append(dst, text[copied:]...)
}
