package main

import (
	"strings"
	"testing"
)

func TestOutputIsShownAsOnATerminal(t *testing.T) {
	for output, want := range map[string]string{
		"a\r\nb\n":                           "a|b",
		"10%\r50%\r100%":                     "100%",
		"longer\rab":                         "abnger",
		"longer\r\x1b[Kab\n":                 "ab",
		"longer\x1b[2K\x1b[1Gab":             "ab",
		"-\b\\\b|\b/":                        "/",
		"a 1\nb 1\n\x1b[2Aa 2\nb 2\n":        "a 2|b 2",
		"\x1b[1;31mred\x1b[0m\x1b]0;title\a": "red",
		"é\tx":                               "é       x",
		"\x1b[9A\x1b[9D\x1b[65535Cx":         "",
		"\x1b(\a\xff":                        "\x1b(\a\xff",
	} {
		if got := strings.Join(renderScreen(output), "|"); got != want {
			t.Errorf("%q shows as %q, and not %q", output, got, want)
		}
	}
}
