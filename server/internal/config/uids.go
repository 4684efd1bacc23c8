package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// UIDRange is the uids from First to Last, written as FIRST-LAST.
type UIDRange struct {
	First int `toml:"-"`
	Last  int `toml:"-"`
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *UIDRange) UnmarshalText(text []byte) error {
	const lowest = 1000 // those below are the system's
	firstText, lastText, _ := strings.Cut(string(text), "-")
	first, firstErr := strconv.Atoi(strings.TrimSpace(firstText))
	last, lastErr := strconv.Atoi(strings.TrimSpace(lastText))
	if firstErr != nil || lastErr != nil || first < lowest || last < first || last > math.MaxInt32 {
		return fmt.Errorf("%.50q is not a range of uids such as 200000-265535, within %d-%d", text, lowest, math.MaxInt32)
	}
	*r = UIDRange{First: first, Last: last}
	return nil
}
