// Package wire encodes what the nodes of a cluster send and store, as CBOR.
// A field that a node does not know is passed over, so releases can differ.
package wire

import (
	"math"

	"github.com/fxamacker/cbor/v2"
)

// Names may be any bytes, and a frame's own limit bounds the lists in it.
var decoding = func() cbor.DecMode {
	mode, err := cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode()
	if err != nil {
		panic(err)
	}
	return mode
}()

// Encode panics on a type that has no encoding.
func Encode(value any) []byte {
	data, err := cbor.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// Decode shares no memory with data.
func Decode(data []byte, into any) error { return decoding.Unmarshal(data, into) }
