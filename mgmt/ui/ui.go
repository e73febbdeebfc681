// Package ui serves the management UI's files, which are embedded as they are
// written. They hold no data: the page asks the HTTP API for it, with a login.
package ui

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
)

//go:embed static
var static embed.FS

// securityPolicy lets a page run only these files, talk only to its own
// origin, and turn no string into markup.
const securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes does not ask the system, as Windows may call a script plain text.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// filesPath is where index.html looks for the other files.
const filesPath = "/ui/"

// Handler serves the page at prefix + "/" and its files below that, and
// passes every other request to next.
func Handler(prefix string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked := r.URL.EscapedPath()
		rest, prefixed := strings.CutPrefix(asked, prefix)
		switch {
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
		case prefix != "" && (asked == prefix || asked == "/"):
			// The page's addresses are relative, so its own must end in a slash.
			http.Redirect(w, r, prefix+"/", http.StatusFound)
			return
		case prefixed && (rest == "/" || strings.HasPrefix(rest, filesPath)):
			if f, found := files()[rest]; found {
				f.serve(w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

type file struct {
	content           []byte
	contentType, etag string
}

// files are by their path below the prefix. A node whose UI is never opened does not load them.
var files = sync.OnceValue(func() map[string]file {
	all := map[string]file{}
	err := fs.WalkDir(static, "static", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := static.ReadFile(name)
		sum := sha256.Sum256(content)
		at := filesPath + strings.TrimPrefix(name, "static/")
		if name == "static/index.html" {
			at = "/"
		}
		all[at] = file{content, contentTypes[path.Ext(name)], fmt.Sprintf(`"%x"`, sum[:12])}
		return err
	})
	if err != nil {
		panic(err) // they are part of the program
	}
	return all
})

func (f file) serve(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	// Added, so that a browser enforces an operator's policy as well.
	header.Add("Content-Security-Policy", securityPolicy)
	header.Set("Content-Type", f.contentType)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-cache")
	header.Set("ETag", f.etag)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(f.content))
}
