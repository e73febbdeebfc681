package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	markdownFence   = regexp.MustCompile("(?ms)^ *```.*?^ *```$")
	markdownCode    = regexp.MustCompile("`[^`\n]*`")
	markdownLink    = regexp.MustCompile(`\]\(([^)]*)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor     = regexp.MustCompile(`[^\pL\pN _-]`)
)

// readPages returns the text of each Markdown file, less its blocks of code.
func readPages(t *testing.T, root fs.FS) map[string]string {
	pages := map[string]string{}
	must(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		built := slices.Contains([]string{"node_modules", "dist", "target"}, entry.Name())
		if entry.IsDir() && (hidden || built) {
			return fs.SkipDir
		}
		if path.Ext(name) != ".md" {
			return nil
		}
		text, err := fs.ReadFile(root, name)
		pages[name] = markdownFence.ReplaceAllString(string(text), "")
		return err
	}))
	return pages
}

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(page string) []string {
	var anchors []string
	for _, heading := range markdownHeading.FindAllStringSubmatch(page, -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestMarkdownLinksLeadSomewhere(t *testing.T) {
	root := os.DirFS("../..")
	pages := readPages(t, root)
	inIndex := map[string]bool{}
	for name, page := range pages {
		for _, link := range markdownLink.FindAllStringSubmatch(markdownCode.ReplaceAllString(page, ""), -1) {
			if strings.Contains(link[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(link[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if name == "README.md" {
				inIndex[target] = true
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s links to %s: %v", name, link[1], err)
			} else if anchor != "" && !slices.Contains(anchorsOf(pages[target]), anchor) {
				t.Errorf("%s links to %s, but %s has no such heading", name, link[1], target)
			}
		}
	}
	for name := range pages {
		if path.Dir(name) == "docs" && !inIndex[name] {
			t.Errorf("README.md does not link to %s", name)
		}
	}
}
