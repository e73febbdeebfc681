package tuning

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestALogSeldomGrowsAndKeepsWhatIsWritten(t *testing.T) {
	files := FillLogs(vfs.NewMem(), MemTableSize)
	f, err := files.Create("000002.log", "pebble-wal")
	for _, name := range []string{"000002.log", "000003.log"} {
		if err != nil {
			t.Fatal(err)
		}
		var want []byte
		sizes := map[int64]bool{}
		for i := range 1000 {
			record := bytes.Repeat([]byte{byte(i) | 1}, 2000)
			want = append(want, record...)
			_, err := f.Write(record)
			syncErr := f.SyncData()
			info, statErr := f.Stat()
			if err := errors.Join(err, syncErr, statErr); err != nil {
				t.Fatal(err)
			}
			sizes[info.Size()] = true
		}
		if len(sizes) > 8 {
			t.Errorf("%s has grown %d times", name, len(sizes))
		}
		read, openErr := files.Open(name)
		if err := errors.Join(f.Close(), openErr); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(read); err != nil || !bytes.Equal(bytes.TrimRight(got, "\x00"), want) {
			t.Errorf("%s does not have its records and then zeros: %v", name, err)
		}
		f, err = files.ReuseForWrite(name, "000003.log", "pebble-wal")
	}
}
