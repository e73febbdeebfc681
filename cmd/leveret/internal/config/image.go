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

// namedFolders returns those in which RabbitMQ's variables have it keep its nodes' folders.
func (s *Settings) namedFolders(env environment) (all []string) {
	for _, dir := range []string{filepath.Dir(env["RABBITMQ_MNESIA_DIR"]), env["RABBITMQ_MNESIA_BASE"]} {
		if len(dir) > len("/") {
			all = append(all, s.rooted(dir))
		}
	}
	return all
}

// foldersOfRabbitMQ returns each once: the nodes' own that are volumes, the named, and the usual.
func (s *Settings) foldersOfRabbitMQ(env environment) (all []string) {
	outer := s.namedFolders(env)
	for _, dir := range rabbitMQFolders {
		outer = append(outer, s.rooted(dir))
	}
	for _, mount := range s.mountPoints() {
		isNamedNode := env["RABBITMQ_MNESIA_DIR"] != "" && mount == s.rooted(env["RABBITMQ_MNESIA_DIR"])
		if isNamedNode || isNodeName(filepath.Base(mount)) && slices.Contains(outer, filepath.Dir(mount)) {
			outer = slices.Insert(outer, 0, mount)
		}
	}
	for _, dir := range outer {
		if !slices.Contains(all, dir) {
			all = append(all, dir)
		}
	}
	return all
}

// chooseImageDataDir takes the folder that holds a store, or else the one that is most likely to last.
func (s *Settings) chooseImageDataDir(env environment) {
	own := s.rooted(imageDataDir)
	lasting := own
	if dir := s.lastingFolder(env); dir != "" {
		lasting = filepath.Join(dir, ownFolder)
	}
	stores := []string{own}
	for _, dir := range s.foldersOfRabbitMQ(env) {
		stores = append(stores, filepath.Join(dir, ownFolder), dir) // a user may once have named the folder itself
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
		s.failUnlessFirstRelease(cause, "holds a store, and so does %s: name the right one in LEVERET_DATA_DIR", stores[1])
	case lasting != own && s.DataDir != lasting && s.DataDir != filepath.Dir(lasting):
		s.concern(cause, "holds the store, which may not last as long as the volume at %s: stop the node and move it to %s, or name it in LEVERET_DATA_DIR",
			filepath.Dir(lasting), lasting)
	}
}

// lastingFolder returns the one of RabbitMQ's that is most likely to be on its users' lasting volume, or "".
func (s *Settings) lastingFolder(env environment) string {
	folders := s.foldersOfRabbitMQ(env)
	mounts := s.mountPoints()
	liesInOtherVolume := func(dir string) bool {
		volume := volumeOf(dir, mounts)
		return volume != "" && volume != s.rooted("/") && !slices.Contains(folders, volume)
	}
	for _, dir := range folders {
		isNamed := slices.Contains(s.namedFolders(env), dir)
		if slices.Contains(mounts, dir) || isNamed && liesInOtherVolume(dir) {
			return dir
		}
	}
	if home := s.rooted(rabbitMQHome); liesInOtherVolume(home) {
		return home
	}
	return ""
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
		i := slices.IndexFunc(files, func(f os.DirEntry) bool { return f.IsDir() && isNodeName(f.Name()) })
		if i >= 0 {
			s.concern(entry{written: filepath.Join(dir, files[i].Name())},
				"is RabbitMQ's data, which Leveret neither reads nor changes: to move its messages and definitions, start RabbitMQ on it and run leveret migrate")
			return
		}
	}
}
