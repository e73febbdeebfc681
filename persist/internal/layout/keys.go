// Package layout builds and reads the keys of a store. Numbers are big-endian,
// so keys sort as they do.
//
//	'b' blob 0 piece                     a piece of a large body
//	'b' blob 1 (a run's key)             that run, or log entry, names the blob, if it still exists
//	'd' key                              a piece of topology
//	'p' queue 0 priority kind            a lane's state
//	'p' queue 1 priority kind run 0      a run's entries
//	'p' queue 1 priority kind run 1      its marks
//	'p' queue 2 priority kind due run    the due index; in the Waiting lane, the run itself
//	'p' queue 3 table key                a table's entry
//	'p' queue 4                          how far its replica's log is replayed
//	'r'                                  who the node is in its cluster
//	'r' group                            a replica's own state
//	'r' group index                      an entry of its log
//	't' ...                              as 'p', for transient lanes; dropped at start
//	'x' blob                             a chunk of a committed transaction, which refers to blobs as a run does
//
// A run goes by its last number, so one seek finds the run of any message.
package layout

import (
	"encoding/binary"

	"github.com/leveret/leveret/persist/record"
)

// PieceSize is the payload of one body frame of the usual size.
const PieceSize = 128<<10 - 8

// ClusterKind starts the names of the definitions that only a cluster reads.
const ClusterKind = "a"

// The first byte of a key, and the bytes that divide it further.
const (
	BlobSpace       = 'b'
	DefinitionSpace = 'd'
	PersistentSpace = 'p'
	ReplicaSpace    = 'r'
	TransientSpace  = 't'
	ChunkSpace      = 'x'

	// Of a queue.
	LaneSection    = 0
	RunSection     = 1
	DueSection     = 2
	TableSection   = 3
	AppliedSection = 4

	// Of a run.
	EntriesPart = 0
	MarksPart   = 1

	// Of a blob.
	PieceSection    = 0
	referrerSection = 1
)

// The lengths of prefixes, and where the section follows the first of them.
const (
	IDPrefixSize    = 1 + 8
	LanePrefixSize  = IDPrefixSize + 3
	tablePrefixSize = IDPrefixSize + 2

	sectionAt = IDPrefixSize
)

var be = binary.BigEndian

// QueuePrefix starts all of a queue's persistent keys, or all its transient ones.
func QueuePrefix(dst []byte, queue uint64, transient bool) []byte {
	space := byte(PersistentSpace)
	if transient {
		space = TransientSpace
	}
	return IDPrefix(dst, space, queue)
}

// LanePrefix starts a lane's keys in one section. In the LaneSection it is the whole key.
func LanePrefix(dst []byte, lane record.Lane, section byte) []byte {
	return append(QueuePrefix(dst, lane.Queue, lane.Transient), section, lane.Priority, byte(lane.Kind))
}

// LaneOf undoes LanePrefix.
func LaneOf(key []byte) record.Lane {
	return record.Lane{
		Queue:     ID(key),
		Priority:  key[sectionAt+1],
		Kind:      record.LaneKind(key[sectionAt+2]),
		Transient: key[0] == TransientSpace,
	}
}

// TableKey is that of a table's entry, or with a nil key the table's prefix.
func TableKey(dst []byte, t record.Table, key []byte) []byte {
	return append(append(QueuePrefix(dst, t.Queue, t.Transient), TableSection, byte(t.Name)), key...)
}

// MessageSection returns the section in which a lane's messages lie.
func MessageSection(lane record.Lane) byte {
	if lane.Kind == record.Waiting {
		return DueSection
	}
	return RunSection
}

// SectionEnd returns a key above every key of one section of a lane.
func SectionEnd(lane record.Lane, section byte) []byte {
	return append(be.AppendUint64(LanePrefix(nil, lane, section), ^uint64(0)), 0xFF)
}

// RunKey is that of a run's entries or marks.
func RunKey(dst []byte, lane record.Lane, run record.Seq, part byte) []byte {
	return append(be.AppendUint64(LanePrefix(dst, lane, RunSection), uint64(run)), part)
}

// DueKey is a run's place in the due index.
func DueKey(dst []byte, lane record.Lane, due record.Due) []byte {
	return be.AppendUint64(be.AppendUint64(LanePrefix(dst, lane, DueSection), uint64(due.At)), uint64(due.Run))
}

// ParseDueKey undoes DueKey.
func ParseDueKey(key []byte) record.Due {
	key = key[LanePrefixSize:]
	return record.Due{At: int64(be.Uint64(key)), Run: record.Seq(be.Uint64(key[8:]))}
}

// BlobPrefix starts all of a blob's keys.
func BlobPrefix(dst []byte, id uint64) []byte { return IDPrefix(dst, BlobSpace, id) }

// PieceKey is that of one piece of a blob.
func PieceKey(id uint64, piece uint32) []byte {
	return be.AppendUint32(append(BlobPrefix(nil, id), PieceSection), piece)
}

// ReferrerPrefix is followed by the key of what names the blob.
func ReferrerPrefix(dst []byte, id uint64) []byte {
	return append(BlobPrefix(dst, id), referrerSection)
}

// DefinitionKey is that of a piece of topology.
func DefinitionKey(dst []byte, key string) []byte {
	return append(append(dst, DefinitionSpace), key...)
}

// PrefixEnd returns the first key above all that start with prefix, or nil.
func PrefixEnd(prefix []byte) []byte {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] != 0xFF {
			return append(prefix[:i:i], prefix[i]+1)
		}
	}
	return nil
}

// IsBlobPrefix reports whether key is just what BlobPrefix returns.
func IsBlobPrefix(key []byte) bool { return len(key) == IDPrefixSize && key[0] == BlobSpace }

// IsBlobKey reports whether key is a well-formed piece's or referrer's.
func IsBlobKey(key []byte) bool {
	if len(key) <= IDPrefixSize || key[0] != BlobSpace {
		return false
	}
	rest := key[sectionAt+1:]
	switch Section(key) {
	case PieceSection:
		return len(rest) == 4
	case referrerSection:
		return IsLaneKey(rest) || isLogKey(rest) || IsChunkKey(rest)
	}
	return false
}

func isLogKey(key []byte) bool { return len(key) == IDPrefixSize+8 && key[0] == ReplicaSpace }

// ChunkKey is that of the record of a transaction's chunk, whose messages are in the given blob.
func ChunkKey(dst []byte, blob uint64) []byte { return IDPrefix(dst, ChunkSpace, blob) }

// IsChunkKey reports whether ChunkKey could have made key.
func IsChunkKey(key []byte) bool { return len(key) == IDPrefixSize && key[0] == ChunkSpace }

// IsLaneKey reports whether a key in a queue's space is well formed.
func IsLaneKey(key []byte) bool {
	if len(key) >= tablePrefixSize && key[sectionAt] == TableSection {
		return record.TableName(key[sectionAt+1]) <= record.QueuedKeys
	}
	if len(key) == sectionAt+1 {
		return key[sectionAt] == AppliedSection
	}
	if len(key) < LanePrefixSize || LaneOf(key).Kind > record.Waiting {
		return false
	}
	rest := key[LanePrefixSize:]
	switch key[sectionAt] {
	case LaneSection:
		return len(rest) == 0
	case RunSection:
		return len(rest) == 8+1 && rest[8] <= MarksPart && LaneOf(key).Kind != record.Waiting
	case DueSection:
		return len(rest) == 8+8
	}
	return false
}

// LogPrefix is the key of a replica's own state, and starts those of its log.
func LogPrefix(dst []byte, group uint64) []byte {
	return IDPrefix(dst, ReplicaSpace, group)
}

// LogKey is that of an entry in a replica's log.
func LogKey(dst []byte, group, index uint64) []byte {
	return be.AppendUint64(LogPrefix(dst, group), index)
}

// LogIndex undoes LogKey.
func LogIndex(key []byte) (index uint64, isEntry bool) {
	if !isLogKey(key) {
		return 0, false
	}
	return be.Uint64(key[IDPrefixSize:]), true
}

// ID returns the queue, the blob or the group that a key belongs to.
func ID(key []byte) uint64 { return be.Uint64(key[1:]) }

// IDPrefix starts the keys of one queue, blob or group in a space.
func IDPrefix(dst []byte, space byte, id uint64) []byte {
	return be.AppendUint64(append(dst, space), id)
}

// Section returns which part of its queue, or blob, a key is in.
func Section(key []byte) byte { return key[sectionAt] }

// TableOf is for a key in the TableSection.
func TableOf(key []byte) (name record.TableName, entry []byte) {
	return record.TableName(key[sectionAt+1]), key[tablePrefixSize:]
}

// RunOf is for a key in the RunSection.
func RunOf(key []byte) record.Seq { return record.Seq(be.Uint64(key[LanePrefixSize:])) }

// IsMarksKey reports whether a key in a queue's space is that of a run's marks.
func IsMarksKey(key []byte) bool {
	return IsLaneKey(key) && Section(key) == RunSection && key[len(key)-1] == MarksPart
}
