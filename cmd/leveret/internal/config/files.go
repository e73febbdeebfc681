package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/leveret/leveret/internal/textfile"
)

const (
	maxFileBytes = 1 << 20
	maxFiles     = 1000
	maxKeyBytes  = 512

	howToConvert = "write each setting as a line of rabbitmq.conf, so that {rabbit, [{tcp_listeners, [5672]}, {heartbeat, 30}]} " +
		"becomes listeners.tcp.default = 5672 and heartbeat = 30"
)

var (
	erlangComment = regexp.MustCompile(`%[^\r\n]*`)
	erlangTerms   = regexp.MustCompile(`^\s*\[\s*(\{|\]\s*\.)`)
	noErlangTerms = regexp.MustCompile(`^\s*(\[\s*(\{\s*\w+\s*,\s*\[\s*\]\s*\}\s*,?\s*)*\]\s*\.\s*)?$`)
	keySyntax     = regexp.MustCompile(`^[^\s=#"'.:]+(\.[^\s=#"']*)?$`)
	lineEnds      = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// reader gathers entries. Of two with one key, the later stands.
type reader struct {
	*Settings
	entries entries
	index   map[string]int
	open    []string // the files that are being read, to find a circle of includes
	files   int
}

func (s *Settings) readFiles(flags map[string]string, env environment) entries {
	r := &reader{Settings: s, index: map[string]int{}}
	main, given := (&setting{name: fileFlag, rabbitMQ: "RABBITMQ_CONFIG_FILE"}).override(flags, env)
	var extra, advanced string
	if given {
		if dir := r.readMain(main); dir != "" {
			extra = filepath.Join(dir, "conf.d")
			advanced = filepath.Join(dir, "advanced.config")
		}
	}
	if e, given := env.lookup("RABBITMQ_CONFIG_FILES"); given {
		r.readAll(e.value)
	} else if extra != "" {
		r.readFolder(extra)
	}
	if bitnami := s.rooted(bitnamiConfig); env.isImage() && exists(bitnami) {
		r.readBitnami(bitnami)
	}
	advanced = cmp.Or(env["RABBITMQ_ADVANCED_CONFIG_FILE"], advanced)
	if advanced != "" {
		r.refuseAdvanced(advanced)
	}
	r.entries.modernize()
	return r.entries
}

func (r *reader) failed(err error) { r.failures = append(r.failures, err) }

// readMain takes a file, which like RabbitMQ's may be named without its ending,
// or a folder. It returns the folder in which to look for more.
func (r *reader) readMain(e entry) (dir string) {
	for _, path := range []string{e.value, e.value + ".conf", e.value + ".config"} {
		info, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil || !info.IsDir() {
			r.readFile(path)
			return filepath.Dir(path)
		}
		r.readFolder(path)
		// RabbitMQ reads the older file only in place of the newer.
		older := filepath.Join(path, "rabbitmq.config")
		if exists(older) && !exists(filepath.Join(path, "rabbitmq.conf")) {
			r.readFile(older)
		}
		return path
	}
	r.fail(e, "names %q, which does not exist", e.value)
	return ""
}

func (r *reader) readBitnami(dir string) {
	if r.isFromFirstRelease {
		r.concern(entry{written: dir}, "%s", ignoredAsBefore)
		return
	}
	r.readFolder(dir)
	r.refuseAdvanced(filepath.Join(dir, "advanced.config"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// readFolder passes over rabbitmq-env.conf, which is a shell script.
func (r *reader) readFolder(dir string) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.failed(err)
	}
	for _, f := range files {
		if name := f.Name(); strings.HasSuffix(name, ".conf") && name[0] != '.' && name != "rabbitmq-env.conf" {
			r.readFile(filepath.Join(dir, name))
		}
	}
}

// readAll takes a file, a folder or a pattern.
func (r *reader) readAll(pattern string) {
	if info, err := os.Stat(pattern); err == nil && info.IsDir() {
		r.readFolder(pattern)
		return
	}
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 && !strings.ContainsAny(pattern, "*?[") {
		paths = []string{pattern} // reading it gives the reason
	}
	for _, path := range paths {
		r.readFile(path)
	}
}

// refuseAdvanced cannot pass over a file that may be where LDAP is switched on.
func (r *reader) refuseAdvanced(path string) {
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.failed(err)
	} else if !noErlangTerms.Match(erlangComment.ReplaceAll(text, nil)) {
		r.failed(fmt.Errorf("%s holds Erlang terms, which Leveret does not read and will not ignore: %s; then remove the file", path, howToConvert))
	}
}

func (r *reader) readFile(path string) {
	r.files++
	if r.files > maxFiles || slices.Contains(r.open, path) {
		r.failed(fmt.Errorf("%s includes itself, or is past the limit of %d files", path, maxFiles))
		return
	}
	text, err := textfile.Read(path, maxFileBytes)
	if err == nil && erlangTerms.Match(erlangComment.ReplaceAll(text, nil)) {
		err = fmt.Errorf("%s holds Erlang terms, which Leveret does not read: %s", path, howToConvert)
	}
	if err != nil {
		r.failed(err)
		return
	}
	r.open = append(r.open, path)
	for i, line := range strings.Split(lineEnds.Replace(string(text)), "\n") {
		r.readLine(path, fmt.Sprintf("%s:%d", printable(path), i+1), trim(line))
	}
	r.open = r.open[:len(r.open)-1]
}

// trim also removes the marks of no width that joined files and pasted text carry.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\u200B' })
}

func (r *reader) readLine(path, place, line string) {
	if line == "" || line[0] == '#' {
		return
	}
	key, rest, isSetting := strings.Cut(line, "=")
	if !isSetting && strings.Fields(line)[0] == "include" {
		included, _ := parseValue(strings.TrimPrefix(line, "include"))
		if !filepath.IsAbs(included) {
			included = filepath.Join(filepath.Dir(path), included)
		}
		r.readAll(included)
		return
	}
	key = trim(key)
	if !isSetting || !keySyntax.MatchString(key) || len(key) > maxKeyBytes {
		// Not quoted, as it may hold a password.
		r.failed(fmt.Errorf("%s: a line must be KEY = VALUE, or a comment that starts with #", place))
		return
	}
	e := entry{place: place, written: key, key: key}
	var cutShort bool
	e.value, cutShort = parseValue(rest)
	e.inDoubleQuotes = strings.HasPrefix(trim(rest), `"`+e.value+`"`)
	if cutShort {
		r.warn(e, "ends at its #, which starts a comment; put the value in quotes if the # is a part of it")
	}
	if i, repeated := r.index[key]; repeated {
		r.entries[i] = e
	} else {
		r.index[key] = len(r.entries)
		r.entries = append(r.entries, e)
	}
}

// parseValue removes quotes and a comment. It reports a comment that touches
// the value, as the # in a password does.
func parseValue(text string) (value string, cutShort bool) {
	text = trim(text)
	if text != "" && (text[0] == '"' || text[0] == '\'') {
		for end := 1; end < len(text); end++ {
			if text[end] != text[0] {
				continue
			}
			if rest := trim(text[end+1:]); rest == "" || rest[0] == '#' {
				return text[1:end], false
			}
		}
	}
	value, _, hasComment := strings.Cut(text, "#")
	return trim(value), hasComment && value != "" && value == trim(value)
}
