// Package crontab reads cron expressions as cron itself does, for schedules and for fleets' reserves.
package crontab

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a small host may have none

	cron "github.com/netresearch/go-cron"
)

// searchYears reaches the next 29 February, even across a century that has none.
const searchYears = 9

// parser joins the day of the month and the day of the week by "or".
var parser = cron.MustNewParser(cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom)

// Parse reads five fields, or a word such as @daily, whose times are in a zone.
func Parse(expression string, zone *time.Location) (*cron.SpecSchedule, error) {
	if strings.Contains(expression, "=") {
		return nil, errors.New("its time zone is given apart from it")
	}
	fields := strings.Fields(strings.ToLower(expression))
	for i := range min(len(fields), len(wholeRanges)) {
		fields[i] = dropLongSteps(fields[i], wholeRanges[i])
	}
	parsed, err := parser.Parse(strings.Join(fields, " "))
	if err != nil {
		return nil, err
	}
	times, isCalendar := parsed.(*cron.SpecSchedule)
	if !isCalendar {
		return nil, errors.New("it names no times of day")
	}
	times.Location = zone
	times.MaxSearchYears = searchYears
	return times, nil
}

var (
	// wholeRanges is what * stands for in each field.
	wholeRanges  = []string{"0-59", "0-23", "1-31", "1-12", "0-6"}
	steppedRange = regexp.MustCompile(`^(\d{1,2})-(\d{1,2})/(\d{1,4})$`)
)

// dropLongSteps replaces each range whose step leads past its end with its first value. The parser refuses those, yet
// many crontabs have */60 for minutes or */24 for hours.
func dropLongSteps(field, whole string) string {
	parts := strings.Split(field, ",")
	for i, part := range parts {
		found := steppedRange.FindStringSubmatch(strings.Replace(part, "*", whole, 1))
		if found == nil {
			continue
		}
		first, _ := strconv.Atoi(found[1]) // the pattern allows only digits
		last, _ := strconv.Atoi(found[2])
		step, _ := strconv.Atoi(found[3])
		if first <= last && first+step > last {
			parts[i] = found[1]
		}
	}
	return strings.Join(parts, ",")
}
