package migrate

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// printer writes lines and, on a terminal, keeps a bar below them.
type printer struct {
	to    io.Writer
	width int

	mu     sync.Mutex
	hasBar bool
	// err is the first failure to write, which is no reason to stop moving messages.
	err error
}

// line keeps names and reasons, which others wrote, from steering the terminal.
func (p *printer) line(format string, args ...any) {
	text := strings.Map(controlToSpace, fmt.Sprintf(format, args...))
	p.write(text+"\n", false)
}

func controlToSpace(r rune) rune {
	if unicode.IsControl(r) {
		return ' '
	}
	return r
}

func (p *printer) write(text string, isBar bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hasBar {
		text = "\r\x1b[K" + text
	}
	p.hasBar = isBar
	_, err := io.WriteString(p.to, text)
	p.err = cmp.Or(p.err, err)
}

// showProgress goes on until stop is closed.
func (p *printer) showProgress(counts func() (moved, left int64), stop <-chan struct{}) {
	interval := 5 * time.Second
	if p.width > 0 {
		interval = 200 * time.Millisecond
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var before int64
	var rate float64
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
		moved, left := counts()
		latest := float64(moved-before) / interval.Seconds()
		weight := min(interval.Seconds(), 1) // smooths the rate over about a second
		rate += weight * (latest - rate)
		if p.width > 0 {
			p.write(bar(moved, left, rate, p.width), true)
		} else if moved > before {
			p.line("Moved %s", progress(moved, left, rate))
		}
		before = moved
	}
}

func progress(moved, left int64, rate float64) string {
	return fmt.Sprintf("%s of %s, %s a second", humanize.Comma(moved), count(moved+left, "message"), humanize.Comma(int64(rate)))
}

// bar is narrower than the terminal, as a line that wraps could not be drawn over.
func bar(moved, left int64, rate float64, width int) string {
	const cells = 24
	full := cells
	if left > 0 {
		full = int(cells * moved / (moved + left))
	}
	text := "[" + strings.Repeat("#", full) + strings.Repeat("-", cells-full) + "] " + progress(moved, left, rate)
	return text[:min(len(text), width-1)]
}

func count[N int | int64](n N, noun string) string { return english.Plural(int(n), noun, "") }
