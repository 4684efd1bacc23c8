package schedule

import (
	"cmp"
	"time"

	cron "github.com/netresearch/go-cron"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/crontab"
	"github.com/jobd/jobd/server/internal/policy"
)

const (
	shortestInterval = time.Second
	longestInterval  = 10 * 365 * 24 * time.Hour
	maxCronLength    = 500
)

// timetable is a schedule's due times.
type timetable interface {
	// next returns the first due time after a time.
	next(after time.Time) time.Time
}

// timetableOf returns a [policy.ErrInvalid] for a schedule that would never be due.
func timetableOf(s *jobv1.Schedule) (timetable, error) {
	if (s.GetCron() == "") == (s.GetEvery() == nil) {
		return nil, policy.Invalid("a schedule needs either --cron or --every")
	}
	if s.GetCron() != "" {
		return parseCalendar(s.GetCron(), cmp.Or(s.GetTimezone(), "UTC"))
	}
	every := s.GetEvery().AsDuration()
	switch {
	case every < shortestInterval || every > longestInterval:
		return nil, policy.Invalid("--every must be from 1 second to 10 years")
	case s.GetTimezone() != "":
		return nil, policy.Invalid("--timezone goes with --cron; --every counts real time, which has no zone")
	}
	return interval{start: s.GetCreatedAt().AsTime(), every: every}, nil
}

// interval is due after each whole number of periods since a start, however late the earlier runs were.
type interval struct {
	start time.Time
	every time.Duration
}

func (i interval) next(after time.Time) time.Time {
	periods := max(0, after.Sub(i.start)/i.every)
	return i.start.Add((periods + 1) * i.every)
}

// calendar is due when a zone's clocks show a time that a cron expression matches.
//
// The expression is matched against clock readings, which are held as times in UTC. That leaves to this type alone what
// happens when the clocks change. A time of day that is skipped is due at the change, and one that is repeated is due
// only the first time. An expression for every hour of the day instead keeps its pace through the change.
type calendar struct {
	readings *cron.SpecSchedule
	zone     *time.Location
}

func parseCalendar(expression, zoneName string) (timetable, error) {
	const example = "write five fields, as in '0 2 * * *' for 02:00 each day or '*/15 9-17 * * mon-fri', or a word such as @daily"
	zone, err := time.LoadLocation(zoneName)
	if err != nil || zoneName == "Local" { // which would differ between nodes
		return nil, policy.Invalid("there is no time zone %.70q; write one such as Europe/Paris or UTC", zoneName)
	}
	if len(expression) > maxCronLength {
		return nil, policy.Invalid("the cron expression is longer than the limit of %d bytes", maxCronLength)
	}
	readings, err := crontab.Parse(expression, time.UTC)
	if err != nil {
		return nil, policy.Invalid("%.70q is no cron expression (%.200s); %s", expression, err.Error(), example)
	}
	if readings.Next(time.Now()).IsZero() {
		return nil, policy.Invalid("%.70q names no date that exists", expression)
	}
	return calendar{readings: readings, zone: zone}, nil
}

func (c calendar) next(after time.Time) time.Time {
	const allHours = 1<<24 - 1
	if c.readings.Hour&allHours == allHours {
		return c.nextReading(after)
	}
	reading := after.Add(c.offsetAt(after))
	for {
		reading = c.readings.Next(reading)
		due := c.firstReached(reading)
		if due.After(after) {
			return due
		}
	}
}

// offsetAt returns how far the zone's clocks are ahead of UTC at a time.
func (c calendar) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}

// nextChange returns a later time before which the zone's offset stays as it is, or the zero time if it does for ever.
func (c calendar) nextChange(t time.Time) time.Time {
	_, change := t.In(c.zone).ZoneBounds()
	// Past a zone's last listed change, Go ends a leap year a day early, and so gives a bound that is not after t.
	if !change.IsZero() && !change.After(t) {
		return t.Truncate(time.Hour).Add(time.Hour)
	}
	return change
}

// nextReading returns when the clocks next show a matching time, even if they have shown it before.
func (c calendar) nextReading(after time.Time) time.Time {
	for within := after; ; {
		offset := c.offsetAt(within)
		change := c.nextChange(within)
		due := c.readings.Next(after.Add(offset)).Add(-offset)
		if change.IsZero() || due.Before(change) {
			return due
		}
		within = change
		after = change.Add(-time.Second)
	}
}

// firstReached returns when the clocks first show a reading, or jump past it.
func (c calendar) firstReached(reading time.Time) time.Time {
	for from := reading.Add(-24 * time.Hour); ; { // no zone is a day ahead of UTC
		change := c.nextChange(from)
		shown := reading.Add(-c.offsetAt(from))
		switch {
		case shown.Before(from):
			return from
		case change.IsZero() || shown.Before(change):
			return shown
		}
		from = change
	}
}
