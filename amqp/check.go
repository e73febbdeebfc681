package amqp

import (
	"errors"
	"fmt"
)

// Encoded tables are checked here and nowhere else. Decoding comes after the
// check, so nothing is allocated for a length that the input does not cover.

var (
	errTruncatedField = errors.New("a field is truncated")
	errTooDeep        = fmt.Errorf("tables and arrays are nested deeper than the limit of %d", MaxTableDepth)
)

// checkTable checks the fields of a table at the given depth, the outermost
// being at depth 1.
func checkTable(b []byte, depth int) (err error) {
	for len(b) > 0 && err == nil {
		_, value, _ := cutShort(b) // a failure leaves no value, which is refused
		b, err = checkValue(value, depth)
	}
	return err
}

func checkArray(b []byte, depth int) (err error) {
	for len(b) > 0 && err == nil {
		b, err = checkValue(b, depth)
	}
	return err
}

// checkValue checks the value at the start of b, and returns what follows it.
func checkValue(b []byte, depth int) (rest []byte, err error) {
	v, rest, ok := cutValue(b)
	switch {
	case ok:
		return rest, checkNested(v, depth)
	case len(b) > 0 && valueSize(b[0]) == sizeUnknown:
		return nil, fmt.Errorf("unknown field type %+q", b[0])
	}
	return nil, errTruncatedField
}

// checkNested checks what is inside v, whose container is at the given depth.
func checkNested(v RawValue, depth int) error {
	switch {
	case v.Tag != 'F' && v.Tag != 'A':
		return nil
	case depth >= MaxTableDepth:
		return errTooDeep
	case v.Tag == 'F':
		return checkTable(v.Data, depth+1)
	}
	return checkArray(v.Data, depth+1)
}
