package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A message that the target cannot take goes back to the source, unless that
// would drop it for having been delivered too often. Such a one is rescued into
// a file, which goes to the target before anything else of its queue. Each has
// a file of its own, which is whole or absent.

const rescuedSuffix = ".message"

func (m *migration) rescueFolder(q place) string {
	return filepath.Join(m.RescueDir, m.noteName(q.VHost, q.Name))
}

// checkRescueDir comes first, as a message that needs the folder has nowhere else to go.
func (m *migration) checkRescueDir() error {
	if !m.Follow && !slices.ContainsFunc(m.source.queues, func(q queueInfo) bool { return q.deliveryLimit() != none }) {
		return nil
	}
	trial, err := os.MkdirTemp(cmp.Or(m.RescueDir, "."), notePrefix)
	if err != nil {
		return err
	}
	return os.Remove(trial)
}

// rescuedFiles returns them in their order.
func (m *migration) rescuedFiles(q place) (paths []string, err error) {
	entries, err := os.ReadDir(m.rescueFolder(q))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), rescuedSuffix) {
			paths = append(paths, filepath.Join(m.rescueFolder(q), e.Name()))
		}
	}
	return paths, err
}

// strayRescues returns the folders with messages that are of no queue in this run.
func (v *mover) strayRescues() (folders []string) {
	ours := map[string]bool{}
	for _, j := range v.jobs {
		ours[v.rescueFolder(j.place)] = true
	}
	entries, _ := os.ReadDir(cmp.Or(v.RescueDir, ".")) // one that cannot be read has taken none
	for _, e := range entries {
		if folder := filepath.Join(v.RescueDir, e.Name()); strings.HasPrefix(e.Name(), notePrefix) && !ours[folder] {
			folders = append(folders, folder)
		}
	}
	return folders
}

// rescue is called only once the queue's earlier files are delivered, or in the round that wrote them.
func (m *migration) rescue(j *job, messages [][]byte) error {
	folder := m.rescueFolder(j.place)
	earlier, err := m.rescuedFiles(j.place)
	if err := cmp.Or(err, os.MkdirAll(folder, 0o700)); err != nil {
		return err
	}
	j.rescued = true
	for i, message := range messages {
		if err := writeWhole(filepath.Join(folder, fmt.Sprintf("%06d%s", len(earlier)+i, rescuedSuffix)), message); err != nil {
			return err
		}
	}
	return cmp.Or(syncFolder(folder), syncFolder(filepath.Dir(folder)))
}

func writeWhole(path string, content []byte) error {
	part := filepath.Join(filepath.Dir(path), "part")
	f, err := os.OpenFile(part, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(part, path)
}

func syncFolder(path string) error {
	f, err := vfs.Default.OpenDir(path) // Windows refuses to sync a folder that os.Open gives
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}

func (w *worker) deliverRescued(ctx context.Context, j *job) error {
	paths, err := w.rescuedFiles(j.place)
	if j.rescued = len(paths) > 0; !j.rescued {
		return err
	}
	for _, path := range paths {
		message, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		receipt, err := w.offer(ctx, j, message, 1)
		switch {
		case err != nil:
			return err
		case receipt.Full:
			return errFull
		case receipt.Taken == 0:
			return fmt.Errorf("the target refuses the message in %s: %s", path, receipt.Refusal)
		}
		j.moved.Add(1)
		if err := os.Remove(path); err != nil {
			j.givenUp = err // or each visit would send it again
			return err
		}
	}
	j.rescued = false
	_ = os.RemoveAll(w.rescueFolder(j.place)) // an empty one does no harm
	return nil
}
