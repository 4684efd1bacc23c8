package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

var errNoTime = errors.New("not a time")

// futureTime is a moment for which a time of day means the next one.
type futureTime struct{ at *timestamppb.Timestamp }

func (f *futureTime) UnmarshalText(text []byte) error {
	at, err := readTime(string(text), +1)
	if errors.Is(err, errNoTime) {
		return fmt.Errorf("%q is not a time; write one such as 18:30, 2030-01-31, '2030-01-31 18:30' or 2030-01-31T18:30:00Z", text)
	}
	f.at = timestamppb.New(at)
	return err
}

// pastTime is an age, or a moment for which a time of day means the last one.
type pastTime struct{ at *timestamppb.Timestamp }

func (p *pastTime) UnmarshalText(text []byte) error {
	at, err := readTime(string(text), -1)
	if !errors.Is(err, errNoTime) {
		p.at = timestamppb.New(at)
		return err
	}
	var age duration
	if age.UnmarshalText(text) != nil || isNumber(string(text)) {
		return fmt.Errorf("%q is neither an age, such as 2h or 7d, nor a time, such as 18:30, 2030-01-31 or '2030-01-31 18:30'", text)
	}
	p.at = timestamppb.New(time.Now().Add(-time.Duration(age)))
	return nil
}

// readTime is parseTime in the user's zone. If that is unknown, the text must have an offset of its own.
func readTime(text string, direction int) (time.Time, error) {
	zone, unknownZone := localZone()
	at, ok := parseTime(text, time.Now().In(zone), direction)
	if !ok {
		return at, errNoTime
	}
	if _, hasOffset := parseWithOffset(text); hasOffset {
		return at, nil
	}
	return at, unknownZone
}

func normalizeTime(text string) string {
	return strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
}

func parseWithOffset(text string) (time.Time, bool) {
	return parseAny(text, time.RFC3339, "2006-01-02T15:04Z07:00")
}

func parseAny(text string, layouts ...string) (time.Time, bool) {
	for _, layout := range layouts {
		if at, err := time.Parse(layout, normalizeTime(text)); err == nil {
			return at, true
		}
	}
	return time.Time{}, false
}

// parseTime reads a time, in now's zone unless it names one. A time of day is the nearest such one
// after now if direction is +1, and before it if that is -1.
func parseTime(text string, now time.Time, direction int) (time.Time, bool) {
	if at, ok := parseWithOffset(text); ok {
		return at, true
	}
	if wall, ok := parseAny(text, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly); ok {
		return inZone(wall, now.Location(), direction), true
	}
	t, ok := parseAny(text, time.TimeOnly, "15:04")
	if !ok {
		return time.Time{}, false
	}
	wall := time.Date(now.Year(), now.Month(), now.Day(), t.Hour(), t.Minute(), t.Second(), 0, time.UTC)
	if today := inZone(wall, now.Location(), direction); today.Compare(now) != -direction {
		return today, true
	}
	return inZone(wall.AddDate(0, 0, direction), now.Location(), direction), true
}

// inZone returns the moment at which a zone's clocks show what wall shows in UTC. When the clocks change, a time may come
// twice: direction +1 then takes the second, and -1 the first. One that is skipped is read as if they had not changed yet.
func inZone(wall time.Time, zone *time.Location, direction int) time.Time {
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	before := offsetAt(wall.AddDate(0, 0, -1))
	after := offsetAt(wall.AddDate(0, 0, 1))
	offsets := []time.Duration{before, after}
	if direction > 0 {
		slices.Reverse(offsets)
	}
	for _, offset := range offsets {
		if at := wall.Add(-offset); offsetAt(at) == offset {
			return at
		}
	}
	return wall.Add(-before)
}
