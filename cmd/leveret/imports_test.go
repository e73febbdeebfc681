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

// floors gives each package in the architecture's table its row.
type floors map[string]int

func readFloors(t *testing.T, root fs.FS) floors {
	text, err := fs.ReadFile(root, "docs/architecture.md")
	must(t, err)
	table, _, _ := strings.Cut(strings.SplitN(string(text), "## Packages", 2)[1], "\n## ")
	all := floors{}
	for row, cell := range regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(table, -1) {
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cell, -1) {
			_, err := fs.Stat(root, name[1])
			must(t, err)
			all[name[1]] = row
		}
	}
	return all
}

// listed returns the package, or the nearest around it, that the table has.
func (f floors) listed(dir string) string {
	for ; dir != "."; dir = path.Dir(dir) {
		if _, found := f[dir]; found {
			return dir
		}
	}
	return ""
}

func TestImportsPointDownTheArchitecture(t *testing.T) {
	root := os.DirFS("../..")
	all := readFloors(t, root)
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
		from := all.listed(path.Dir(name))
		if from == "" {
			t.Errorf("%s is in no package of docs/architecture.md", name)
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			own, ours := strings.CutPrefix(imported, module)
			to := all.listed(own)
			switch {
			case ours && to != from && all[to] <= all[from]:
				t.Errorf("%s imports %s, which is not below it", name, own)
			case ours && from == "queue" && own != "persist/record", ours && from == "exchange" && own != "amqp":
				t.Errorf("%s imports %s, of which it should not know", name, own)
			case from == "amqp" && strings.Contains(imported, "."):
				t.Errorf("%s imports %s, which is not in the standard library", name, imported)
			}
		}
		return nil
	}))
}
