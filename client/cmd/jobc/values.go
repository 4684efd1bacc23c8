package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// size is a number of bytes. K, M and G are powers of 1024 however they are spelt.
type size int64

func (s *size) UnmarshalText(text []byte) error {
	n, err := units.RAMInBytes(strings.TrimSuffix(string(text), "/s"))
	if err != nil || n < 0 || n == 0 && strings.ContainsAny(string(text), "123456789") {
		return fmt.Errorf("%q is not a size; write one such as 512M, 1.5G or 64KiB", text)
	}
	*s = size(n)
	return nil
}

// duration is as Go writes them, or a number of seconds or days.
type duration time.Duration

func (d *duration) UnmarshalText(raw []byte) error {
	text, scale := strings.ToLower(string(raw)), time.Duration(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && isNumber(days) {
		text, scale = days+"h", 24
	} else if isNumber(text) {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 || parsed*scale/scale != parsed {
		return fmt.Errorf("%q is not a length of time; write one such as 90s, 5m, 1h30m or 2d", raw)
	}
	*d = duration(parsed * scale)
	return nil
}

func isNumber(text string) bool {
	_, err := strconv.ParseFloat(text, 64)
	return err == nil
}

// tail is a number of lines or, with a unit, of bytes.
type tail struct {
	count int64
	lines bool
}

func (t *tail) UnmarshalText(text []byte) error {
	var bytes size
	if lines, err := strconv.ParseUint(string(text), 10, 63); err == nil {
		*t = tail{int64(lines), true}
	} else if err := bytes.UnmarshalText(text); err == nil && !isNumber(string(text)) {
		*t = tail{int64(bytes), false}
	} else {
		return fmt.Errorf("%q is neither a number of lines, such as 20, nor a size, such as 4K or 100B", text)
	}
	return nil
}

// choice looks a word up among an enum's values, whose names begin with prefix.
func choice(flag, word, prefix string, values map[string]int32, valid string) (int32, error) {
	value, ok := values[prefix+strings.ToUpper(cmp.Or(word, "unspecified"))]
	if !ok {
		return 0, fmt.Errorf("%s is %q, but must be %s", flag, word, valid)
	}
	return value, nil
}
