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

// checkSubordinateIDs refuses a range that has no room for one account, or that could hold a user's own uid.
func (c *Config) checkSubordinateIDs() error {
	const block = 1 << 16
	ids := c.SubordinateIDs
	if ids == (UIDRange{}) { // the worker has a default
		return nil
	}
	if ids.First < block || ids.Last-ids.First+1 < block {
		return fmt.Errorf("--subordinate-ids must be at least %d ids, from %[1]d up", block)
	}
	if ids.First <= c.PrivateUIDs.Last && c.PrivateUIDs.First <= ids.Last {
		return fmt.Errorf("--private-uids overlaps --subordinate-ids, which is %d-%d", ids.First, ids.Last)
	}
	return nil
}
