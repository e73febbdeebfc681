package amqp

import (
	"errors"
	"fmt"
)

// Encoded tables are checked here and nowhere else. Decoding comes after the
// check, so nothing is allocated for a length that the input does not cover.

var errTruncatedField = errors.New("a field is truncated")

// Nesting is how deeply tables and arrays may nest, counting the outermost
// table. Its methods decode with that limit.
type Nesting int

// MaxNesting is the limit of every other decoder. It bounds the stack that one
// frame can make them use.
const MaxNesting Nesting = 1024

// checkTable checks the fields of a table at the given depth, the outermost
// being at depth 1.
func (limit Nesting) checkTable(b []byte, depth int) (err error) {
	for len(b) > 0 && err == nil {
		_, value, _ := cutShort(b) // a failure leaves no value, which is refused
		b, err = limit.checkValue(value, depth)
	}
	return err
}

func (limit Nesting) checkArray(b []byte, depth int) (err error) {
	for len(b) > 0 && err == nil {
		b, err = limit.checkValue(b, depth)
	}
	return err
}

// checkValue checks the value at the start of b, and returns what follows it.
func (limit Nesting) checkValue(b []byte, depth int) (rest []byte, err error) {
	v, rest, ok := cutValue(b)
	switch {
	case ok:
		return rest, limit.checkNested(v, depth)
	case len(b) > 0 && valueSize(b[0]) == sizeUnknown:
		return nil, fmt.Errorf("unknown field type %+q", b[0])
	}
	return nil, errTruncatedField
}

// checkNested checks what is inside v, whose container is at the given depth.
func (limit Nesting) checkNested(v RawValue, depth int) error {
	switch {
	case v.Tag != 'F' && v.Tag != 'A':
		return nil
	case depth >= int(limit):
		return fmt.Errorf("tables and arrays are nested deeper than the limit of %d", limit)
	case v.Tag == 'F':
		return limit.checkTable(v.Data, depth+1)
	}
	return limit.checkArray(v.Data, depth+1)
}
