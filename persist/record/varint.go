package record

import (
	"encoding/binary"
	"math"
	"math/bits"
)

// appendCounted appends b after its length.
func appendCounted(dst, b []byte) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(b)))
	return append(dst, b...)
}

// storedDue makes Never, the usual value, the shortest.
func storedDue(due int64) uint64 { return uint64(due+1) & math.MaxInt64 }

func uvarintSize(v uint64) int { return (bits.Len64(v|1) + 6) / 7 }

// reader yields zeros once it has failed, so a caller checks only at the end.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) fail() {
	r.rest = nil
	r.failed = true
}

func (r *reader) uvarint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// counted reads what appendCounted wrote.
func (r *reader) counted() []byte { return r.bytes(r.uvarint()) }

func (r *reader) seq() Seq { return Seq(r.uvarint()) }

// due undoes storedDue.
func (r *reader) due() int64 { return int64((r.uvarint() - 1) & math.MaxInt64) }

func (r *reader) finished() bool { return !r.failed && len(r.rest) == 0 }
