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

	// Where a header has each field. The checksum covers all from the kind on.
	lengthAt    = 4
	kindAt      = 6
	numberAt    = 7
	syncCountAt = 11

	manifestHeaderSize = 7
	firstLogHeaderSize = 11
	logHeaderSize      = 19

	// From 1 on, there are four kinds for each size of header: one for each position in a record.
	positions   = 4
	wholeChunk  = 0
	firstChunk  = 1
	lastChunk   = 3
	trailerKind = 5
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
	syncCounts int    // how many different ones were seen past the break
	syncCount  uint64 // the last of those
	seals      int    // past the break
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
	for offset := int64(0); !s.closed; offset += blockSize {
		n, err := readBlock(f, block, offset)
		if err != nil {
			unreadable = err
		}
		if err := s.scanBlock(block[:n], offset); err != nil {
			return s.logScan, err
		}
		if n < blockSize {
			break
		}
	}
	if s.inRecord {
		s.noteBreak(s.recordAt, true)
	}
	return s.logScan, unreadable
}

// readBlock returns less than a block only at the end of the file. What cannot be
// read is zeros, so that a bad sector costs its block and not the rest of the file.
func readBlock(f vfs.File, block []byte, offset int64) (int, error) {
	n, err := f.ReadAt(block, offset)
	if err == nil || errors.Is(err, io.EOF) {
		return n, nil
	}
	if info, statErr := f.Stat(); statErr == nil && offset+blockSize < info.Size() {
		clear(block[n:])
		n = blockSize
	}
	return n, err
}

func (s *logScanner) isManifest() bool { return s.number == 0 }

func (s *logScanner) scanBlock(block []byte, offset int64) error {
	for at := 0; at < len(block); {
		rest := block[at:]
		s.closed = s.isTrailer(rest)
		if s.closed || s.isPadding(rest, blockSize-at) {
			return nil
		}
		size := s.chunkSize(rest)
		if size == 0 || size > len(rest) || le.Uint32(rest) != checksum(rest[kindAt:size]) {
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
	header := headerSize(b[kindAt])
	if header == 0 || header > len(b) {
		return 0
	}
	isOwn := header == manifestHeaderSize
	if !s.isManifest() {
		isOwn = header != manifestHeaderSize && le.Uint32(b[numberAt:]) == uint32(s.number)
	}
	if !isOwn {
		return 0
	}
	return header + int(le.Uint16(b[lengthAt:]))
}

// damagedSize returns how far to go on from a chunk that failed. A log holds
// message bodies, which must not be taken for chunks, so its header is believed
// unless the checksum fits another length.
func (s *logScanner) damagedSize(b []byte, claimed int) int {
	if claimed == 0 || s.isManifest() {
		return 1
	}
	for size := firstLogHeaderSize; size < len(b); size++ {
		if s.chunkSize(b[size:]) > 0 && le.Uint32(b) == checksum(b[kindAt:size]) {
			return size
		}
	}
	return claimed
}

// headerSize returns 0 for a kind that there is not.
func headerSize(kind byte) int {
	sizes := [...]int{manifestHeaderSize, firstLogHeaderSize, logHeaderSize}
	if kind == 0 || int(kind) > positions*len(sizes) {
		return 0
	}
	return sizes[(kind-1)/positions]
}

// isPadding is for the end of a block, where no further header has room.
func (s *logScanner) isPadding(rest []byte, room int) bool {
	return room < manifestHeaderSize || !s.isManifest() && room < logHeaderSize && isZero(rest)
}

// isTrailer looks for the empty header, with the next log's number, that ends a log.
func (s *logScanner) isTrailer(b []byte) bool {
	if s.isManifest() || len(b) < firstLogHeaderSize {
		return false
	}
	return b[kindAt] == trailerKind && le.Uint32(b[numberAt:]) == uint32(s.number+1) && isZero(b[:kindAt])
}

func (s *logScanner) noteBreak(at int64, torn bool) {
	if !s.broken {
		s.broken = true
		s.breakAt = at
		s.torn = torn
	}
}

// addChunk takes a chunk that is whole, and hands on the record that it ends.
func (s *logScanner) addChunk(chunk []byte, at int64) error {
	header := headerSize(chunk[kindAt])
	position := (chunk[kindAt] - 1) % positions
	if s.broken && header == logHeaderSize {
		s.noteSyncCount(le.Uint64(chunk[syncCountAt:]))
	}
	if position == wholeChunk || position == firstChunk {
		s.record = s.record[:0]
		s.inRecord = true
		s.recordAt = at
	}
	if !s.inRecord {
		return nil
	}
	s.record = append(s.record, chunk[header:]...)
	if position != wholeChunk && position != lastChunk {
		return nil
	}
	s.inRecord = false
	if s.broken {
		s.noteRecordPastBreak()
	}
	return s.use(s.record, s.broken)
}

// noteSyncCount is for a chunk past the break. Pebble means the count as an offset, but it leaves
// out full blocks and so says too little. That it rose twice does prove a sync of all before it.
func (s *logScanner) noteSyncCount(count uint64) {
	if s.syncCounts == 0 || count > s.syncCount {
		s.syncCounts++
		s.syncCount = count
	}
	if s.syncCounts > 2 || s.syncCount > uint64(s.breakAt) {
		s.syncedPastBreak = true
	}
}

// noteRecordPastBreak also looks for a seal, which proves a sync too.
func (s *logScanner) noteRecordPastBreak() {
	s.recordsPastBreak++
	_, count := batchNumbers(s.record)
	if s.isManifest() || count != 0 {
		return
	}
	s.seals++
	if s.seals >= sealRecords {
		s.syncedPastBreak = true
	}
}

// looksTorn is for a manifest, which is never used again, so that what was not
// written reads as zeros.
func looksTorn(block []byte, at int) bool {
	if at+manifestHeaderSize > len(block) {
		return true
	}
	end := at + manifestHeaderSize + int(le.Uint16(block[at+lengthAt:]))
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

// checksum is the masked CRC of Pebble, which keeps its own function to itself.
func checksum(b []byte) uint32 {
	c := crc32.Checksum(b, castagnoli)
	return (c>>15 | c<<17) + 0xa282ead8
}

func batchNumbers(batch []byte) (seq, count uint64) {
	header, _ := batchrepr.ReadHeader(batch)
	return uint64(header.SeqNum), uint64(header.Count)
}
