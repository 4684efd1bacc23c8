package scaler

import (
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"

	"github.com/jobd/jobd/server/internal/crontab"
)

// Idle says what is kept in reserve.
type Idle struct {
	Count  int           // of slots
	Factor float64       // of the busy slots
	Time   time.Duration // before an instance that is not needed is deleted
}

// Slots returns how many are to be kept idle.
func (i Idle) Slots(busy int) int {
	const slack = 1e-9 // 0.1 times 30 is a little over 3
	return max(i.Count, int(math.Ceil(i.Factor*float64(busy)-slack)))
}

// Schedule is an [Idle] for some times.
type Schedule struct {
	Periods []Period
	Idle
}

// Period is the minutes that a cron expression matches.
type Period struct {
	text    string
	minutes cron.Schedule
}

// ParsePeriod reads a cron expression of five fields.
func ParsePeriod(text string, zone *time.Location) (Period, error) {
	if strings.Contains(text, "@") { // such a word stands for one minute, and not for a stretch of time
		return Period{}, errors.New("it needs five fields")
	}
	minutes, err := crontab.Parse(text, zone)
	return Period{text, minutes}, err
}

func (p Period) holds(now time.Time) bool {
	minute := now.Truncate(time.Minute)
	return p.minutes.Next(minute.Add(-time.Second)).Equal(minute)
}

// IdleAt returns the reserve of the last schedule that matches a time, and the period that matched.
func (r Rules) IdleAt(now time.Time) (_ Idle, period string) {
	for _, schedule := range slices.Backward(r.Schedules) {
		for _, p := range schedule.Periods {
			if p.holds(now) {
				return schedule.Idle, p.text
			}
		}
	}
	return r.Idle, ""
}
