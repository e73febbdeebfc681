package dbfiles

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/cockroachdb/pebble/v2/batchrepr"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Logs and manifests are blocks of chunks, and a record is one or more chunks.
// A chunk's header is a checksum (4 bytes), a length (2) and a kind (1), and in
// a log also the log's number (4) and, except in a database's very first log, a
// count that rises with each sync (8).
const (
	blockSize  = 32 << 10
	sectorSize = 512

	manifestHeaderSize, firstLogHeaderSize, logHeaderSize = 7, 11, 19

	// From 1 on, there are four kinds for each size of header.
	wholeChunk, firstChunk, lastChunk = 0, 1, 3
	trailerKind                       = 5
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// logScan is what reading a log or a manifest found.
type logScan struct {
	// A break is where the chunks first stop making sense. The end of a crashed
	// node's log is one, too.
	broken  bool
	breakAt int64
	torn    bool // the chunk there is cut short, or has a sector never written
	closed  bool // the log has its trailer

	recordsPastBreak int
	syncedPastBreak  bool
}

type logScanner struct {
	logScan
	number uint64 // 0 for a manifest
	use    func(record []byte, pastBreak bool) error

	record     []byte
	inRecord   bool
	recordAt   int64
	syncCounts int // how many different ones were seen past the break
	syncCount  uint64
	seals      int // past the break
}

// scanFile calls use with each whole record, also those beyond damage.
func scanFile(fs vfs.FS, path string, number uint64, use func(record []byte, pastBreak bool) error) (_ logScan, err error) {
	f, err := fs.Open(path)
	if err != nil {
		return logScan{}, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	s := logScanner{number: number, use: use}
	block := make([]byte, blockSize)
	var unreadable error
	for offset, n := int64(0), blockSize; n == blockSize && !s.closed; offset += blockSize {
		if n, err = f.ReadAt(block, offset); err != nil && !errors.Is(err, io.EOF) {
			// A bad sector costs its block, not the rest of the file.
			if info, statErr := f.Stat(); statErr == nil && offset+blockSize < info.Size() {
				clear(block[n:])
				n = blockSize
			}
			unreadable = err
		}
		if err := s.scanBlock(block[:n], offset); err != nil {
			return s.logScan, err
		}
	}
	if s.inRecord {
		s.noteBreak(s.recordAt, true)
	}
	return s.logScan, unreadable
}

func (s *logScanner) scanBlock(block []byte, offset int64) error {
	for at := 0; at < len(block); {
		rest := block[at:]
		if s.closed = s.isTrailer(rest); s.closed || s.isPadding(rest, blockSize-at) {
			return nil
		}
		size := s.chunkSize(rest)
		if size == 0 || size > len(rest) || le.Uint32(rest) != checksum(rest[6:size]) {
			if !s.broken {
				s.noteBreak(offset+int64(at), looksTorn(block, at))
			}
			s.inRecord = false
			at += s.damagedSize(rest, size)
			continue
		}
		if err := s.addChunk(rest[:size], offset+int64(at)); err != nil {
			return err
		}
		at += size
	}
	return nil
}

// chunkSize returns 0 unless b starts with a header of this file's. A log that
// is used again keeps the chunks of its last use, under their old number.
func (s *logScanner) chunkSize(b []byte) int {
	if len(b) < manifestHeaderSize {
		return 0
	}
	header := headerSize(b[6])
	if header == 0 || header > len(b) || (header == manifestHeaderSize) != (s.number == 0) ||
		s.number != 0 && le.Uint32(b[7:]) != uint32(s.number) {
		return 0
	}
	return header + int(le.Uint16(b[4:]))
}

// damagedSize returns how far to go on from a chunk that failed. A log holds
// message bodies, which must not be taken for chunks, so its header is believed
// unless the checksum fits another length.
func (s *logScanner) damagedSize(b []byte, claimed int) int {
	if claimed == 0 || s.number == 0 {
		return 1
	}
	for size := firstLogHeaderSize; size < len(b); size++ {
		if s.chunkSize(b[size:]) > 0 && le.Uint32(b) == checksum(b[6:size]) {
			return size
		}
	}
	return claimed
}

func headerSize(kind byte) int {
	if sizes := [...]int{manifestHeaderSize, firstLogHeaderSize, logHeaderSize}; int(kind-1)/4 < len(sizes) {
		return sizes[(kind-1)/4]
	}
	return 0
}

// isPadding is for the end of a block, where no further header has room.
func (s *logScanner) isPadding(rest []byte, room int) bool {
	return room < manifestHeaderSize || s.number != 0 && room < logHeaderSize && isZero(rest)
}

func (s *logScanner) isTrailer(b []byte) bool {
	return s.number != 0 && len(b) >= firstLogHeaderSize && b[6] == trailerKind && le.Uint32(b[7:]) == uint32(s.number+1) && isZero(b[:6])
}

func (s *logScanner) noteBreak(at int64, torn bool) {
	if !s.broken {
		s.broken, s.breakAt, s.torn = true, at, torn
	}
}

func (s *logScanner) addChunk(chunk []byte, at int64) error {
	header, position := headerSize(chunk[6]), (chunk[6]-1)%4
	// Pebble means the count as an offset, but it leaves out full blocks and so
	// says too little. That it rose twice does prove a sync of all before it.
	if s.broken && header == logHeaderSize {
		if count := le.Uint64(chunk[11:]); s.syncCounts == 0 || count > s.syncCount {
			s.syncCounts, s.syncCount = s.syncCounts+1, count
		}
		s.syncedPastBreak = s.syncedPastBreak || s.syncCounts > 2 || s.syncCount > uint64(s.breakAt)
	}
	if position == wholeChunk || position == firstChunk {
		s.record, s.inRecord, s.recordAt = s.record[:0], true, at
	}
	if !s.inRecord {
		return nil
	}
	s.record = append(s.record, chunk[header:]...)
	if position != wholeChunk && position != lastChunk {
		return nil
	}
	if s.inRecord = false; s.broken {
		s.recordsPastBreak++
		if _, count := batchNumbers(s.record); s.number != 0 && count == 0 {
			s.seals++
			s.syncedPastBreak = s.syncedPastBreak || s.seals >= sealRecords
		}
	}
	return s.use(s.record, s.broken)
}

// looksTorn is for a manifest, which is never used again, so that what was not
// written reads as zeros.
func looksTorn(block []byte, at int) bool {
	if at+manifestHeaderSize > len(block) {
		return true
	}
	end := at + manifestHeaderSize + int(le.Uint16(block[at+4:]))
	if end > len(block) {
		return true
	}
	for at < end {
		next := min(at-at%sectorSize+sectorSize, end)
		if isZero(block[at:next]) {
			return true
		}
		at = next
	}
	return false
}

func isZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }

func checksum(b []byte) uint32 {
	c := crc32.Checksum(b, castagnoli)
	return (c>>15 | c<<17) + 0xa282ead8
}

func batchNumbers(batch []byte) (seq, count uint64) {
	header, _ := batchrepr.ReadHeader(batch)
	return uint64(header.SeqNum), uint64(header.Count)
}
