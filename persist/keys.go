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
//	'p' queue 0 priority kind            a lane's state
//	'p' queue 1 priority kind run 0      a run's entries
//	'p' queue 1 priority kind run 1      its marks
//	'p' queue 2 priority kind due run    the due index; in the Waiting lane, the run itself
//	'p' queue 3 table key                a table's entry
//	'p' queue 4                          how far its replica is applied
//	'r'                                  who the node is in its cluster
//	'r' group                            a replica's own state
//	'r' group index                      an entry of its log
//	't' ...                              as 'p', for transient lanes; dropped at start
//
// A run goes by its last number, so one seek finds the run of any message.
const (
	blobSpace       = 'b'
	definitionSpace = 'd'
	persistentSpace = 'p'
	replicaSpace    = 'r'
	transientSpace  = 't'

	laneSection, runSection, dueSection, tableSection, appliedSection = 0, 1, 2, 3, 4

	entriesPart, marksPart     = 0, 1
	pieceSection, ownerSection = 0, 1

	sectionAt       = 1 + 8
	lanePrefixSize  = sectionAt + 3
	tablePrefixSize = sectionAt + 2
	blobPrefixSize  = 1 + 8
)

var be = binary.BigEndian

func queuePrefix(dst []byte, queue uint64, transient bool) []byte {
	space := byte(persistentSpace)
	if transient {
		space = transientSpace
	}
	return be.AppendUint64(append(dst, space), queue)
}

func lanePrefix(dst []byte, lane record.Lane, section byte) []byte {
	return append(queuePrefix(dst, lane.Queue, lane.Transient), section, lane.Priority, byte(lane.Kind))
}

// laneOf undoes lanePrefix.
func laneOf(key []byte) record.Lane {
	return record.Lane{
		Queue: be.Uint64(key[1:]), Priority: key[sectionAt+1], Kind: record.LaneKind(key[sectionAt+2]), Transient: key[0] == transientSpace,
	}
}

func tableKey(dst []byte, t record.Table, key []byte) []byte {
	return append(append(queuePrefix(dst, t.Queue, t.Transient), tableSection, byte(t.Name)), key...)
}

// messageSection returns the section in which a lane's messages lie.
func messageSection(lane record.Lane) byte {
	if lane.Kind == record.Waiting {
		return dueSection
	}
	return runSection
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
