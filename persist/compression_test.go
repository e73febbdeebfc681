package persist

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Pebble relies on details of the codecs' libraries, which a newer version of one can change.
func TestEveryCodecReadsWhatItWrote(t *testing.T) {
	for _, codec := range Codecs() {
		t.Run(codec, func(t *testing.T) {
			options := &pebble.Options{FS: vfs.NewMem()}
			options.EnsureDefaults()
			ok(t, compress(options, codec))
			db, err := pebble.Open("", options)
			ok(t, err)
			defer func() { ok(t, db.Close()) }()

			values := map[string][]byte{}
			for size := 1; size < 1<<20; size += 1 + size/8 {
				key := fmt.Sprintf("%08d", size)
				values[key] = bytes.Repeat([]byte(key), size)[:size]
				ok(t, db.Set([]byte(key), values[key], pebble.NoSync))
			}
			ok(t, db.Flush())
			for key, want := range values {
				got, closer, err := db.Get([]byte(key))
				ok(t, err)
				if !bytes.Equal(got, want) {
					t.Errorf("a value of %d bytes came back changed", len(want))
				}
				ok(t, closer.Close())
			}
		})
	}
}
