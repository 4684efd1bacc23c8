package main

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

const barWidth = 24

// progressBar is a line on stderr that is drawn over. It is nil, and does nothing, unless that is a terminal.
type progressBar struct {
	line string // what is drawn, if this is shownBar
}

var (
	barMu    sync.Mutex // guards shownBar, and each bar's line
	shownBar *progressBar
)

func newProgressBar() *progressBar {
	if !isTerminal(os.Stderr) {
		return nil
	}
	return &progressBar{}
}

// show draws the bar over its last drawing. A nil bar draws nothing.
func (b *progressBar) show(done, total int64, text string) {
	if b == nil {
		return
	}
	filled := int(barWidth * min(max(float64(done)/float64(max(total, 1)), 0), 1))
	line := fmt.Sprintf("[%-*s] %s", barWidth, strings.Repeat("=", filled), text)
	columns, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err == nil && columns > 4 {
		line = clip(line, columns-1) // a line that wraps cannot be drawn over
	}
	barMu.Lock()
	defer barMu.Unlock()
	fmt.Fprintf(os.Stderr, "\r%-*s", len([]rune(b.line)), line)
	b.line = line
	shownBar = b
}

// clear leaves the line for other text. The next show brings the bar back.
func (b *progressBar) clear() {
	barMu.Lock()
	defer barMu.Unlock()
	if b != nil && b == shownBar {
		b.erase()
		b.line = ""
		shownBar = nil
	}
}

func (b *progressBar) erase() { fmt.Fprintf(os.Stderr, "\r%*s\r", len([]rune(b.line)), "") }

// besideBar lets write print whole lines, which then stand above the bar if one is shown.
func besideBar(write func()) {
	barMu.Lock()
	defer barMu.Unlock()
	if shownBar != nil {
		shownBar.erase()
		defer fmt.Fprint(os.Stderr, shownBar.line)
	}
	write()
}
