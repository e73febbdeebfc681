package record

// Table names a sorted map that is stored with a queue's messages, and under its id.
type Table struct {
	Queue     uint64
	Name      TableName
	Transient bool
}

// TableName says what a table holds. The values are stored.
type TableName uint8

// The first three are those of deduplication.
const (
	KeyCounts TableName = iota
	Keys
	KeyOrder
	ConsumerOffsets
	Origins // how far each node's requests are carried out
	ArrivingBlobs
	QueuedKeys // where the message with each deduplication key is
)

// Takes reports whether a record has the form of those in the table.
func (t TableName) Takes(key, value []byte) bool {
	in := reader{rest: value}
	in.uvarint() // every value starts with a number
	switch t {
	case KeyCounts, Keys: // two more
		in.uvarint()
		in.uvarint()
	case KeyOrder: // a list of keys
		for len(in.rest) > 0 {
			in.counted()
		}
	}
	return in.finished() && (t != KeyOrder || len(key) == 8)
}
