// Package wire encodes what the nodes of a cluster send and store, as CBOR.
// A field that a node does not know is passed over, so releases can differ.
package wire

import (
	"math"

	"github.com/fxamacker/cbor/v2"
)

var (
	// Names may be any bytes, and a frame's own limit bounds the lists in it.
	decoding   = must(cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode())
	nilAsEmpty = must(cbor.EncOptions{NilContainers: cbor.NilContainerAsEmpty}.EncMode())
)

// Encode panics on a type that has no encoding. A pointer to a nil slice comes back as a nil pointer.
func Encode(value any) []byte { return must(cbor.Marshal(value)) }

// EncodeNilAsEmpty keeps such a pointer, and has a nil slice or map come back empty instead.
func EncodeNilAsEmpty(value any) []byte { return must(nilAsEmpty.Marshal(value)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Decode shares no memory with data.
func Decode(data []byte, into any) error { return decoding.Unmarshal(data, into) }
