package mcp

import (
	"strings"
	"unicode/utf8"
)

// These bound the bytes of an answer's parts, before they are escaped for JSON.
const (
	maxStream  = 16 << 10 // of stdout, and of stderr
	maxPiece   = 32 << 10 // of a file, of a job's output, and of the names in a listing
	maxMessage = 2 << 10
)

// shorten bounds a message, which may quote a job's own text.
func shorten(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + "…"
}

// withoutCutRune drops the start of a character at the very end, which the next piece then begins with.
func withoutCutRune(data []byte) []byte {
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax); start-- {
		if utf8.RuneStart(data[start]) && !utf8.FullRune(data[start:]) {
			return data[:start]
		}
	}
	return data
}
