package main

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/leveret/leveret/"

// readFloors gives each top-level folder its row in the architecture's table.
func readFloors(t *testing.T, root fs.FS) map[string]int {
	text, err := fs.ReadFile(root, "docs/architecture.md")
	must(t, err)
	_, section, _ := strings.Cut(string(text), "## Floors")
	table, _, _ := strings.Cut(section, "\n## ")
	floors := map[string]int{}
	for row, cell := range regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(table, -1) {
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cell, -1) {
			_, err := fs.Stat(root, name[1])
			must(t, err)
			floors[name[1]] = row
		}
	}
	return floors
}

func topFolder(name string) string {
	folder, _, _ := strings.Cut(name, "/")
	return folder
}

func TestImportsPointDownTheFloors(t *testing.T) {
	root := os.DirFS("../..")
	floors := readFloors(t, root)
	must(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (strings.HasPrefix(name, ".") && name != "." || entry.Name() == "node_modules"):
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		source, err := fs.ReadFile(root, name)
		must(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		must(t, err)
		if path.Dir(name) == "link/linktest" { // only tests import it, and it starts brokers
			return nil
		}
		from := topFolder(name)
		if _, listed := floors[from]; !listed {
			t.Errorf("%s is on no floor of docs/architecture.md", name)
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			own, ours := strings.CutPrefix(imported, module)
			to := topFolder(own)
			switch {
			case ours && to != from && floors[to] <= floors[from]:
				t.Errorf("%s imports %s, which is not below it", name, own)
			case ours && from == "queue" && to != from && own != "persist/record" && own != "internal/longlock",
				ours && from == "exchange" && own != "amqp":
				t.Errorf("%s imports %s, of which it should not know", name, own)
			case ours && from == "mgmt" && to == "protocol":
				t.Errorf("%s imports %s, but should know clients only as sessions", name, own)
			case from == "amqp" && !ours && strings.Contains(imported, "."):
				t.Errorf("%s imports %s, which is not in the standard library", name, imported)
			}
		}
		return nil
	}))
}
