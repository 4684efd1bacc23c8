package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

const barWidth = 24

// progressBar is a line on stderr that is drawn over. It is nil, and does nothing, unless that is a terminal.
type progressBar struct {
	width int // of what was last drawn
}

func newProgressBar() *progressBar {
	if !isTerminal(os.Stderr) {
		return nil
	}
	return &progressBar{}
}

func (b *progressBar) show(done, total int64, text string) {
	if b == nil {
		return
	}
	filled := int(barWidth * min(max(float64(done)/float64(max(total, 1)), 0), 1))
	line := fmt.Sprintf("[%-*s] %s", barWidth, strings.Repeat("=", filled), text)
	if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > 4 {
		line = clip(line, columns-1) // a line that wraps cannot be drawn over
	}
	fmt.Fprintf(os.Stderr, "\r%-*s", b.width, line)
	b.width = len([]rune(line))
}

// clear leaves the line for other text. The next show brings the bar back.
func (b *progressBar) clear() {
	if b != nil && b.width > 0 {
		fmt.Fprintf(os.Stderr, "\r%*s\r", b.width, "")
		b.width = 0
	}
}
