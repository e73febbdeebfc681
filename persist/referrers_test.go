package persist

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/persist/internal/layout"
	"github.com/leveret/leveret/persist/record"
)

// loseReferrers stores a body that name gives a referrer, and damages the block with
// that referrer's key. The block's only piece is of the next body. It leaves the
// janitor stopped, whose sweep could put the block in the cache while it is still whole.
func loseReferrers(s *testStore, dir string, name func(record.Blob)) record.Blob {
	s.janitor.stop()
	random := make([]byte, 2*PieceSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	body := s.PutBlob(random[:PieceSize])
	s.PutBlob(random[PieceSize:])
	name(body)
	ok(s.t, s.db.Flush())
	flipInFolder(s.t, s.space.files, dir, random[PieceSize:])
	return body
}

func TestABodyOutlivesTheLossOfItsReferrersKeys(t *testing.T) {
	inLane := func(lane record.Lane) func(*testStore, record.Blob) {
		return func(s *testStore, body record.Blob) {
			s.write(func(w record.Writer) { w.Append(lane, blobRun(1, body)) })
		}
	}
	for referrer, name := range map[string]func(*testStore, record.Blob){
		"a run":           inLane(firstLane),
		"a transient run": inLane(record.Lane{Queue: 1, Transient: true}),
		"a delayed run": func(s *testStore, body record.Blob) {
			s.write(func(w record.Writer) { w.Postpone(record.Lane{Queue: 1, Kind: record.Waiting}, blobRun(1, body)) })
		},
		"a transaction": func(s *testStore, body record.Blob) {
			s.KeepChunks([]record.Chunk{{Data: body}})
			record.Sync(s)
		},
	} {
		t.Run(referrer, func(t *testing.T) {
			t.Parallel()
			files := vfs.NewMem()
			s := openStore(t, files, "data")
			body := loseReferrers(s, "data", func(body record.Blob) { name(s, body) })
			s.janitor = newJanitor(s.Store)
			s.Unpin(body) // the janitor looks for its referrers, and so is the one to meet the damage
			s.awaitSweep(t)
			ok(t, s.CheckBody(body))
			if len(s.Trouble().Notices) == 0 {
				t.Fatal("no damage was met")
			}

			await(t, "the loss is made good", func() bool {
				_, err := files.Stat("data/" + suspectsFile)
				return errors.Is(err, fs.ErrNotExist)
			})
			s.awaitSweep(t)
			ok(t, s.CheckBody(body))
		})
	}
}

func TestLostReferrersAreRestoredAfterAPowerCutAndHoldNoBodyForEver(t *testing.T) {
	t.Parallel()
	files := vfs.NewCrashableMem()
	s := openStore(t, files, "data")
	body := loseReferrers(s, "data", func(body record.Blob) {
		s.write(func(w record.Writer) { w.Append(firstLane, blobRun(1, body)) })
	})
	if s.holds(layout.ReferrerPrefix(nil, body.ID)) {
		t.Fatal("the referrer's key is not lost")
	}
	s.Suspects() // waits for the tracing

	s = openStore(t, files.CrashClone(vfs.CrashCloneCfg{}), "data")
	s.awaitSweep(t)
	ok(t, s.CheckBody(body))
	s.write(func(w record.Writer) { w.Purge(firstLane, 0, 2) })
	await(t, "the body goes with its run", func() bool { return !s.hasBlob(body) })
}

func TestASalvageKeepsABodyThatHasLostOnlyItsReferrersKeys(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, vfs.Default, dir)
	body := loseReferrers(s, dir, func(body record.Blob) {
		s.write(func(w record.Writer) {
			w.Append(firstLane, blobRun(1, body))
			w.SetLane(record.LaneState{Lane: firstLane, Head: 1, End: 2, Tally: record.Tally{Live: 1, Bytes: PieceSize}})
		})
	})
	s.close()

	to := filepath.Join(t.TempDir(), "salvaged")
	report, err := Salvage(dir, to, namedQueues{1: "q"}, nil)
	ok(t, err)
	if report.Messages != 1 {
		t.Fatalf("the report is %+v", report)
	}
	s = openStore(t, vfs.Default, to)
	s.awaitSweep(t)
	ok(t, s.CheckBody(body))
}
