package main

import (
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jobd/jobd/client/internal/sweep"
)

func TestTimes(t *testing.T) {
	now := time.Date(2030, 1, 31, 12, 0, 0, 0, time.FixedZone("", 2*60*60))
	for _, c := range []struct {
		text      string
		direction int
		want      string // in UTC
	}{
		{"18:30", +1, "2030-01-31 16:30:00"},
		{"9:05", +1, "2030-02-01 07:05:00"},
		{"18:30:15", -1, "2030-01-30 16:30:15"},
		{"09:05", -1, "2030-01-31 07:05:00"},
		{"2031-03-04", +1, "2031-03-03 22:00:00"},
		{"2031-03-04 05:06", +1, "2031-03-04 03:06:00"},
		{"2031-03-04 05:06:07", -1, "2031-03-04 03:06:07"},
		{"2031-03-04t05:06:07z", +1, "2031-03-04 05:06:07"},
		{"2031-03-04 05:06:07-01:00", +1, "2031-03-04 06:06:07"},
		{"25:00", +1, ""},
		{"01/02/2031", +1, ""},
	} {
		if at, ok := parseTime(c.text, now, c.direction); ok != (c.want != "") || ok && at.UTC().Format(time.DateTime) != c.want {
			t.Errorf("%s: got %v, want %q", c.text, at.UTC(), c.want)
		}
	}
}

func TestItemsDoNotDependOnHowTheFileWasSaved(t *testing.T) {
	for _, text := range []string{
		"a b\né\n", "a b\né", "a b\r\né\r\n", "a b\ré\r", "\n \t\na b\n\r\n\né\n\n", "\ufeffa b\n\ufeffé\n",
		"\xff\xfea\x00 \x00b\x00\r\x00\n\x00\xe9\x00", "\xfe\xff\x00a\x00 \x00b\x00\n\x00\xe9\x00\n",
	} {
		if items, err := readItems("f", iotest.OneByteReader(strings.NewReader(text)), maxRequest); err != nil || !slices.Equal(items, []string{"a b", "é"}) {
			t.Errorf("%q: got %q, %v", text, items, err)
		}
	}
}

func TestBadItemsAreNamedByLine(t *testing.T) {
	for want, text := range map[string]string{
		"f:3: the line has a NUL":         "a\r\n\r\nb\x00c\n",
		"f:2: the line is not UTF-8":      "\ufeffa\ncaf\xe9\n",
		"f is empty or blank":             " \n\n",
		"f:100001: an array has at most":  strings.Repeat("a\n", sweep.MaxRows+1),
		"f:168: the items pass the 16MiB": strings.Repeat(strings.Repeat("a", 100_000)+"\n", 200),
		"f:2: the line is over the 128":   "a\n" + strings.Repeat("a", maxLine+1),
	} {
		if _, err := readItems("f", strings.NewReader(text), maxRequest); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
