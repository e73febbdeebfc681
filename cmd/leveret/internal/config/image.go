package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/leveret/leveret/persist"
)

// The image takes the place of RabbitMQ's or Bitnami's, whose users have mounted
// their lasting volume where that keeps its data. So that is where ours goes.
const (
	imageVariable = "LEVERET_IMAGE"
	imageDataDir  = "/var/lib/leveret"
	rabbitMQHome  = "/var/lib/rabbitmq"
	// ownFolder is ours within one of RabbitMQ's.
	ownFolder = "leveret"
)

// rabbitMQFolders has the deepest first, as a lasting volume may lie within one that dies with its pod.
var rabbitMQFolders = []string{
	"/opt/bitnami/rabbitmq/.rabbitmq/mnesia", "/var/lib/rabbitmq/mnesia", "/bitnami/rabbitmq/mnesia",
	rabbitMQHome, "/bitnami/rabbitmq", "/bitnami",
}

func (env environment) isImage() bool { return isTrue(env[imageVariable]) }

// rooted returns where one of the image's paths is.
func (s *Settings) rooted(path string) string { return filepath.Join(s.root, path) }

// foldersOfRabbitMQ starts with those that its variables name.
func (s *Settings) foldersOfRabbitMQ(env environment) (all []string) {
	for _, dir := range append([]string{env["RABBITMQ_MNESIA_DIR"], env["RABBITMQ_MNESIA_BASE"]}, rabbitMQFolders...) {
		if dir != "" && !slices.Contains(all, s.rooted(dir)) {
			all = append(all, s.rooted(dir))
		}
	}
	return all
}

// chooseImageDataDir takes the folder that holds a store, or else the one that is most likely to last.
func (s *Settings) chooseImageDataDir(env environment) {
	own := s.rooted(imageDataDir)
	theirs := s.foldersOfRabbitMQ(env)
	lasting := own
	if dir, found := s.mountedAmong(theirs); found {
		lasting = filepath.Join(dir, ownFolder)
	}
	stores := []string{own}
	for _, dir := range theirs {
		stores = append(stores, filepath.Join(dir, ownFolder))
	}
	stores = slices.DeleteFunc(stores, func(dir string) bool { return !persist.HasStore(dir) })

	s.DataDir = lasting
	if len(stores) > 0 {
		s.DataDir = stores[0]
	}
	s.isFromFirstRelease = persist.IsFromFirstRelease(s.DataDir)
	cause := entry{written: s.DataDir}
	switch {
	case len(stores) > 1:
		s.refuseNew(cause, "holds a store, and so does %s: name the right one in LEVERET_DATA_DIR", stores[1])
	case s.DataDir != lasting && lasting != own:
		s.concern(cause, "holds the store, which may not last as long as the volume at %s: stop the node and move it to %s, or name it in LEVERET_DATA_DIR",
			filepath.Dir(lasting), lasting)
	}
}

// mountedAmong returns the first folder that is a volume. One that a variable names may also lie in a volume that is none of the others.
func (s *Settings) mountedAmong(folders []string) (dir string, found bool) {
	mounts := s.mountPoints()
	for _, dir := range folders {
		if slices.Contains(mounts, dir) {
			return dir, true
		}
		isNamed := !slices.ContainsFunc(rabbitMQFolders, func(usual string) bool { return s.rooted(usual) == dir })
		if volume := volumeOf(dir, mounts); isNamed && volume != s.rooted("/") && !slices.Contains(folders, volume) {
			return dir, volume != ""
		}
	}
	return "", false
}

// volumeOf returns the deepest mount point above a folder, or "".
func volumeOf(dir string, mounts []string) string {
	for parent := filepath.Dir(dir); parent != dir; parent = filepath.Dir(dir) {
		if slices.Contains(mounts, parent) {
			return parent
		}
		dir = parent
	}
	return ""
}

// mountPoints returns none outside Linux.
func (s *Settings) mountPoints() (all []string) {
	const mountPointField = 4
	table, _ := os.ReadFile(s.rooted("/proc/self/mountinfo"))
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > mountPointField {
			all = append(all, s.rooted(fields[mountPointField]))
		}
	}
	return all
}

// warnOfRabbitMQData looks for a folder that is named after a node.
func (s *Settings) warnOfRabbitMQData(env environment) {
	for _, dir := range s.foldersOfRabbitMQ(env) {
		files, _ := os.ReadDir(dir) // most do not exist
		i := slices.IndexFunc(files, func(f os.DirEntry) bool { return f.IsDir() && nodeNameSyntax.MatchString(f.Name()) })
		if i >= 0 {
			s.concern(entry{written: filepath.Join(dir, files[i].Name())},
				"is RabbitMQ's data, which Leveret neither reads nor changes: to move its messages and definitions, start RabbitMQ on it and run leveret migrate")
			return
		}
	}
}
