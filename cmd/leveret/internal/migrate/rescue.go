package migrate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

// Where a delivery limit cannot be lifted (see limit.go), a message on its last
// delivery cannot go back. So it is saved in a file the moment it is here, and
// the file goes once the target has the message. Files that are left go to the
// target before anything else of their queue. Each is whole or absent.
//
// A note at the target names each folder that is in use, so that a run which
// looks elsewhere does not take the queue for moved. The folder outlasts its note.

const rescuedSuffix = ".message"

type rescueNote struct {
	VHost  string `json:"vhost"`
	Queue  string `json:"queue"`
	Folder string `json:"rescue_folder"`
}

func (m *migration) rescueFolder(q place) string {
	return filepath.Join(m.RescueDir, m.noteName(q.VHost, q.Name))
}

func (m *migration) rescueNoteName(q place, folder string) string {
	return m.noteName(q.VHost, q.Name, folder)
}

// checkRescueDir comes first, as a message that needs the folder has nowhere else to go.
func (m *migration) checkRescueDir() (err error) {
	m.RescueDir, err = filepath.Abs(m.RescueDir)
	needed := m.Follow
	for _, q := range m.source.queues {
		needed = needed || q.deliveryLimit() != none
	}
	if err != nil || !needed {
		return err
	}
	trial, err := os.MkdirTemp(m.RescueDir, notePrefix)
	if err != nil {
		return err
	}
	return os.Remove(trial)
}

// rescuedFiles returns them in their order.
func (m *migration) rescuedFiles(q place) ([]string, error) { return messagesIn(m.rescueFolder(q)) }

func messagesIn(folder string) (paths []string, err error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), rescuedSuffix) {
			paths = append(paths, filepath.Join(folder, e.Name()))
		}
	}
	return paths, err
}

// save takes a number that rises within a round. No file of an earlier round is
// left by then, as a round that leaves one ends the attempt.
func (m *migration) save(j *job, number int64, message []byte) (path string, err error) {
	folder := m.rescueFolder(j.place)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	j.hasFolder = true
	part := filepath.Join(folder, "part")
	if err := os.WriteFile(part, message, 0o600); err != nil {
		return "", err
	}
	// It is named before it is synced, as from then on a kill cannot lose it.
	path = filepath.Join(folder, fmt.Sprintf("%06d%s", number, rescuedSuffix))
	if err := os.Rename(part, path); err != nil {
		return "", err
	}
	return path, cmp.Or(syncFile(path), syncFolder(folder), syncFolder(m.RescueDir))
}

func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}

func syncFolder(path string) error {
	f, err := vfs.Default.OpenDir(path) // Windows refuses to sync a folder that os.Open gives
	if err != nil {
		return err
	}
	return cmp.Or(f.Sync(), f.Close())
}

// noteFolder can fail only where the target takes no messages either, and is tried again before each offer.
func (m *migration) noteFolder(j *job) {
	if !j.hasFolder || j.folderNoted {
		return
	}
	note := rescueNote{VHost: j.VHost, Queue: j.Name, Folder: m.rescueFolder(j.place)}
	j.folderNoted = putGlobalParameter(m.To, m.rescueNoteName(j.place, note.Folder), note) == nil
}

// tidyFolder removes one that has no messages. If it cannot, the next attempt does.
func (m *migration) tidyFolder(j *job) {
	if !j.hasFolder {
		return
	}
	if paths, err := m.rescuedFiles(j.place); err != nil || len(paths) > 0 {
		return
	}
	folder := m.rescueFolder(j.place)
	if err := m.To.Delete(remote.API("global-parameters", m.rescueNoteName(j.place, folder))); err != nil && !remote.IsMissing(err) {
		return
	}
	j.folderNoted = false
	j.hasFolder = os.RemoveAll(folder) != nil
}

func (w *worker) deliverRescued(ctx context.Context, j *job) error {
	if _, err := os.Stat(w.rescueFolder(j.place)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	j.hasFolder = true
	paths, err := w.rescuedFiles(j.place)
	if err != nil {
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
		if err := j.discard(path); err != nil {
			return err
		}
	}
	return nil
}

// discard removes the file of a message that the target has.
func (j *job) discard(path string) error {
	err := os.Remove(path)
	if err != nil {
		j.givenUp = err // or each attempt would send it again
	}
	return err
}

// folderNames returns those of all rescue folders, of whichever queue or source.
func (m *migration) folderNames() (names []string) {
	entries, _ := os.ReadDir(m.RescueDir) // one that cannot be read has taken none
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), notePrefix) {
			names = append(names, e.Name())
		}
	}
	return names
}

// adoptFolders gives a job to each chosen queue that has a folder, and that only the target still has.
func (v *mover) adoptFolders() {
	if len(v.folderNames()) == 0 {
		return
	}
	queues, _ := listQueues(v.To) // without them the summary names the folders
	for _, q := range queues {
		if v.byPlace[q.place] != nil || !v.chooses(q.place) {
			continue
		}
		if _, err := os.Stat(v.rescueFolder(q.place)); err == nil {
			v.addJob(q.place).hasFolder = true
		}
	}
}

// printStrayRescues names the saved messages that no row counts, and reports whether the run is to fail for them.
func (v *mover) printStrayRescues() (stranded bool) {
	known := map[string]bool{}
	for _, j := range v.jobs {
		known[v.rescueFolder(j.place)] = true
	}
	var parameters []struct {
		Name  string
		Value json.RawMessage
	}
	if err := v.To.Get(remote.API("global-parameters"), &parameters); err != nil {
		v.out.line("Cannot ask the target whether an earlier run has saved messages: %v.", err)
		stranded = true
	}
	for _, p := range parameters {
		var note rescueNote
		_ = json.Unmarshal(p.Value, &note) // its name tells whether it is one
		q := place{note.VHost, note.Queue}
		if p.Name != v.rescueNoteName(q, note.Folder) {
			continue
		}
		if _, err := os.Stat(note.Folder); err == nil && known[note.Folder] {
			continue
		}
		known[note.Folder] = true
		stranded = stranded || v.chooses(q)
		v.out.line("Keep %s: an earlier run saved messages of queue %s there. A run for that queue with --rescue-dir %s sends them. "+
			"If the folder is gone, clear the target's global parameter %s.", note.Folder, q, filepath.Dir(note.Folder), p.Name)
	}
	for _, q := range v.source.queues {
		if folder := v.rescueFolder(q.place); !known[folder] && holdsMessages(folder) {
			known[folder] = true
			v.out.line("Keep %s: it has saved messages of queue %s, which this run leaves out.", folder, q.place)
		}
	}
	for _, name := range v.folderNames() {
		if folder := filepath.Join(v.RescueDir, name); !known[folder] && holdsMessages(folder) {
			stranded = true
			v.out.line("Keep %s: it has saved messages of another source, or of a queue that must first be declared at the target.", folder)
		}
	}
	return stranded
}

// holdsMessages is also true of a folder that cannot be read.
func holdsMessages(folder string) bool {
	paths, err := messagesIn(folder)
	return err != nil || len(paths) > 0
}
