package main

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
)

const labelBytes = 16

// noise is what bodies are cut from. It is far longer than a block that a
// store would compress, and copying from it is faster than any generator.
var noise = func() []byte {
	b := make([]byte, 16<<20)
	_, _ = rand.Read(b) // never fails
	return b
}()

// A label starts a body and decides the rest of it, so a consumer can check
// every byte. The messages of one stream must stay in order of seq.
type label struct {
	stream, size uint32
	seq          uint64
}

func parseLabel(b []byte) label {
	return label{binary.BigEndian.Uint32(b), binary.BigEndian.Uint32(b[4:]), binary.BigEndian.Uint64(b[8:])}
}

// noiseAt returns at least one and at most n bytes of the body, from offset on.
func (l label) noiseAt(offset, n int) []byte {
	at := int((mix(uint64(l.stream)) + l.seq*uint64(l.size) + uint64(offset)) % uint64(len(noise)))
	return noise[at:min(at+n, len(noise))]
}

// appendPart appends the bytes from offset to end. The label is never split.
func (l label) appendPart(dst []byte, offset, end int) []byte {
	if offset == 0 {
		dst = binary.BigEndian.AppendUint32(dst, l.stream)
		dst = binary.BigEndian.AppendUint32(dst, l.size)
		dst = binary.BigEndian.AppendUint64(dst, l.seq)
		offset = labelBytes
	}
	for offset < end {
		part := l.noiseAt(offset, end-offset)
		dst = append(dst, part...)
		offset += len(part)
	}
	return dst
}

// matches reports whether part, which lies past the label, belongs at offset.
func (l label) matches(part []byte, offset int) bool {
	for len(part) > 0 {
		want := l.noiseAt(offset, len(part))
		if !bytes.HasPrefix(part, want) {
			return false
		}
		part = part[len(want):]
		offset += len(want)
	}
	return true
}

// mix is SplitMix64's finaliser.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// A tally is a fingerprint of a set of messages. Those of the publishers and
// the consumers agree only if each message came once, and they share no memory.
type tally struct{ count, sum uint64 }

func (t *tally) add(l label) {
	t.merge(tally{1, mix(mix(uint64(l.stream)<<32|uint64(l.size)) + l.seq)})
}

func (t *tally) merge(other tally) {
	t.count += other.count
	t.sum += other.sum
}

func (t *trial) wantSame(sent, received tally) {
	if sent != received {
		t.failf("messages were lost or repeated: %d were sent, and the %d that came are not the same", sent.count, received.count)
	}
}
