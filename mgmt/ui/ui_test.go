package ui

import (
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const passedOn = http.StatusTeapot

func ask(prefix string, r *http.Request, w *httptest.ResponseRecorder) *httptest.ResponseRecorder {
	Handler(prefix, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(passedOn) })).ServeHTTP(w, r)
	return w
}

func get(prefix, target string) *httptest.ResponseRecorder {
	return ask(prefix, httptest.NewRequest(http.MethodGet, target, nil), httptest.NewRecorder())
}

func TestPaths(t *testing.T) {
	for _, tc := range []struct {
		rule, prefix, method, target string
		want                         int
		location                     string
	}{
		{"the page is at the root", "", "GET", "/", 200, ""},
		{"its files are below it", "", "HEAD", "/ui/app/main.js", 200, ""},
		{"the API is not shadowed", "", "GET", "/api/overview", passedOn, ""},
		{"a folder is not listed", "", "GET", "/ui/app/", passedOn, ""},
		{"a change is not taken for a read", "", "POST", "/", passedOn, ""},
		{"a prefix moves the page", "/mq", "GET", "/mq/", 200, ""},
		{"a prefix moves its files", "/mq", "GET", "/mq/ui/app/main.js", 200, ""},
		{"a prefix leaves none behind", "/mq", "GET", "/ui/app/main.js", passedOn, ""},
		{"a bare prefix gains a slash", "/mq", "GET", "/mq", 302, "/mq/"},
		{"the root leads to the prefix", "/mq", "GET", "/", 302, "/mq/"},
	} {
		w := ask(tc.prefix, httptest.NewRequest(tc.method, tc.target, nil), httptest.NewRecorder())
		if location := w.Header().Get("Location"); w.Code != tc.want || location != tc.location {
			t.Errorf("%s: got %d to %q, want %d to %q", tc.rule, w.Code, location, tc.want, tc.location)
		}
	}
}

func TestEveryFileHasATypeAndThePolicy(t *testing.T) {
	for at := range files() {
		header := get("", at).Header()
		if policy := header.Get("Content-Security-Policy"); header.Get("Content-Type") == "" || !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("%s has the headers %v", at, header)
		}
	}
}

var importStatement = regexp.MustCompile(`(?m)^(?:import|export) (?:[^;']* from )?'([^']+)';`)

// In a circle, what a module sees of another at its start depends on which was loaded first.
func TestNoModulesImportEachOtherInACircle(t *testing.T) {
	cleared := map[string]bool{}
	var visit func(module string, way []string)
	visit = func(module string, way []string) {
		if slices.Contains(way, module) {
			t.Fatalf("a circle of imports: %s -> %s", strings.Join(way, " -> "), module)
		}
		if cleared[module] {
			return
		}
		for _, found := range importStatement.FindAllSubmatch(files()[module].content, -1) {
			visit(path.Join(path.Dir(module), string(found[1])), append(way, module))
		}
		cleared[module] = true
	}
	visit(filesPath+"app/main.js", nil)
	for at := range files() {
		if path.Ext(at) == ".js" && !cleared[at] && path.Base(at) != "types.js" { // only comments import that one
			t.Errorf("nothing imports %s", at)
		}
	}
}

func TestAnOperatorsPolicyHoldsToo(t *testing.T) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Security-Policy", "img-src 'none'")
	got := ask("", httptest.NewRequest(http.MethodGet, "/", nil), w).Header().Values("Content-Security-Policy")
	if want := []string{"img-src 'none'", securityPolicy}; !slices.Equal(got, want) {
		t.Errorf("got the policies %q, want %q", got, want)
	}
}

func TestOnlyAnUnchangedFileIsNotSentAgain(t *testing.T) {
	etag := get("", "/").Header().Get("ETag")
	for target, want := range map[string]int{"/": http.StatusNotModified, "/ui/app/main.js": http.StatusOK} {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		r.Header.Set("If-None-Match", etag)
		if got := ask("", r, httptest.NewRecorder()).Code; got != want {
			t.Errorf("%s: got %d, want %d", target, got, want)
		}
	}
}
