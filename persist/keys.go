package persist

import (
	"encoding/binary"

	"github.com/leveret/leveret/persist/record"
)

// The key layout. Numbers are big-endian, so keys sort as they do.
//
//	'b' blob 0 piece                     a piece of a large body
//	'b' blob 1 (a run's key)             that run names the blob, if it still exists
//	'd' key                              a piece of topology
//	'p' queue 0 priority                 a lane's state
//	'p' queue 1 priority run 0           a run's entries
//	'p' queue 1 priority run 1           its marks
//	'p' queue 2 priority due run         the due index
//	't' ...                              as 'p', for transient lanes; dropped at start
//
// A run goes by its last number, so one seek finds the run of any message.
const (
	blobSpace       = 'b'
	definitionSpace = 'd'
	persistentSpace = 'p'
	transientSpace  = 't'

	laneSection, runSection, dueSection = 0, 1, 2
	entriesPart, marksPart              = 0, 1
	pieceSection, ownerSection          = 0, 1

	lanePrefixSize = 1 + 8 + 1 + 1
	blobPrefixSize = 1 + 8
)

var be = binary.BigEndian

func lanePrefix(dst []byte, lane record.Lane, section byte) []byte {
	space := byte(persistentSpace)
	if lane.Transient {
		space = transientSpace
	}
	return append(be.AppendUint64(append(dst, space), lane.Queue), section, lane.Priority)
}

// sectionEnd returns a key above every key of one section of a lane.
func sectionEnd(lane record.Lane, section byte) []byte {
	return append(be.AppendUint64(lanePrefix(nil, lane, section), ^uint64(0)), 0xFF)
}

func runKey(dst []byte, lane record.Lane, run record.Seq, part byte) []byte {
	return append(be.AppendUint64(lanePrefix(dst, lane, runSection), uint64(run)), part)
}

func dueKey(dst []byte, lane record.Lane, due record.Due) []byte {
	return be.AppendUint64(be.AppendUint64(lanePrefix(dst, lane, dueSection), uint64(due.At)), uint64(due.Run))
}

func parseDueKey(key []byte) record.Due {
	key = key[lanePrefixSize:]
	return record.Due{At: int64(be.Uint64(key)), Run: record.Seq(be.Uint64(key[8:]))}
}

func blobPrefix(dst []byte, id uint64) []byte { return be.AppendUint64(append(dst, blobSpace), id) }

func pieceKey(id uint64, piece uint32) []byte {
	return be.AppendUint32(append(blobPrefix(nil, id), pieceSection), piece)
}

func ownerPrefix(dst []byte, id uint64) []byte { return append(blobPrefix(dst, id), ownerSection) }

func definitionKey(dst []byte, key string) []byte {
	return append(append(dst, definitionSpace), key...)
}
