package main

import (
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
)

// futureTime is a moment for which a time of day means the next one.
type futureTime struct{ at *timestamppb.Timestamp }

func (f *futureTime) UnmarshalText(text []byte) error {
	at, ok := parseTime(string(text), time.Now(), +1)
	if !ok {
		return fmt.Errorf("%q is not a time; write one such as 18:30, 2030-01-31, '2030-01-31 18:30' or 2030-01-31T18:30:00Z", text)
	}
	f.at = timestamppb.New(at)
	return nil
}

// pastTime is an age, or a moment for which a time of day means the last one.
type pastTime struct{ at *timestamppb.Timestamp }

func (p *pastTime) UnmarshalText(text []byte) error {
	var age duration
	if at, ok := parseTime(string(text), time.Now(), -1); ok {
		p.at = timestamppb.New(at)
	} else if age.UnmarshalText(text) == nil && !isNumber(string(text)) {
		p.at = timestamppb.New(time.Now().Add(-time.Duration(age)))
	} else {
		return fmt.Errorf("%q is neither an age, such as 2h or 7d, nor a time, such as 18:30, 2030-01-31 or '2030-01-31 18:30'", text)
	}
	return nil
}

// parseTime reads a time, in now's zone unless it names one. A time of day is the nearest such one
// after now if direction is +1, and before it if that is -1.
func parseTime(text string, now time.Time, direction int) (time.Time, bool) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return at, true
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			onDay := func(day int) time.Time {
				return time.Date(now.Year(), now.Month(), day, t.Hour(), t.Minute(), t.Second(), 0, now.Location())
			}
			if today := onDay(now.Day()); today.Compare(now) != -direction {
				return today, true
			}
			return onDay(now.Day() + direction), true
		}
	}
	return time.Time{}, false
}
