package schedule

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func parse(text string) *jobv1.Schedule {
	s := &jobv1.Schedule{}
	must(0, prototext.Unmarshal([]byte(text), s))
	return s
}

func at(text string) time.Time { return must(time.Parse(time.RFC3339, text)) }

func TestDueTimes(t *testing.T) {
	for _, c := range []struct{ cron, zone, after, want string }{
		{"0 2 * * *", "UTC", "2030-01-31T02:00:00Z", "02-01 02:00Z, 02-02 02:00Z"},
		{"@Daily", "Asia/Kolkata", "2030-01-31T00:00:00Z", "02-01 00:00+05:30"},
		{"0 9 13 * FRI", "UTC", "2030-02-07T00:00:00Z", "02-08 09:00Z, 02-13 09:00Z, 02-15 09:00Z"},
		{"*/60 */24 * * *", "UTC", "2030-01-31T02:00:00Z", "02-01 00:00Z, 02-02 00:00Z"},
		{"0 8-9/2,20-23/3 * * *", "UTC", "2030-01-31T02:00:00Z", "01-31 08:00Z, 01-31 20:00Z, 01-31 23:00Z"},
		{"0 9 * * 7", "UTC", "2030-02-01T00:00:00Z", "02-03 09:00Z"},
		{"0 0 29 2 *", "UTC", "2096-03-01T00:00:00Z", "02-29 00:00Z"},
		{"0 2 * * *", "Europe/Paris", "2040-12-30T12:00:00Z", "12-31 02:00+01:00, 01-01 02:00+01:00"},
		{"0 * 1 1 *", "America/New_York", "2040-12-31T12:00:00Z", "01-01 00:00-05:00"},
		// In spring 02:30 does not come, and in autumn it comes twice.
		{"30 2 * * *", "Europe/Paris", "2030-03-30T12:00:00Z", "03-31 03:00+02:00, 04-01 02:30+02:00"},
		{"30 2 * * *", "Europe/Paris", "2030-10-26T12:00:00Z", "10-27 02:30+02:00, 10-28 02:30+01:00"},
		{"30 2 * * *", "Europe/Paris", "2030-10-27T02:10:00+01:00", "10-28 02:30+01:00"},
		{"0 2,3 * * *", "Europe/Paris", "2030-03-30T12:00:00Z", "03-31 03:00+02:00, 04-01 02:00+02:00"},
		{"30 * * * *", "Europe/Paris", "2030-10-26T23:45:00Z", "10-27 02:30+02:00, 10-27 02:30+01:00, 10-27 03:30+01:00"},
		{"0 * * * *", "Europe/Paris", "2030-03-31T01:00:00+01:00", "03-31 03:00+02:00, 03-31 04:00+02:00"},
	} {
		times := must(timetableOf(&jobv1.Schedule{Cron: c.cron, Timezone: c.zone}))
		var got []string
		for due := at(c.after); len(got) <= strings.Count(c.want, ","); {
			due = times.next(due)
			got = append(got, due.In(must(time.LoadLocation(c.zone))).Format("01-02 15:04Z07:00"))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%+v: %v", c, got)
		}
	}
}

// These zones change their clocks at midnight, by half an hour, by two hours, and backward in summer.
func TestADailyJobRunsOnceEachDay(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, name := range []string{"Europe/Paris", "America/New_York", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Africa/Casablanca"} {
		zone := must(time.LoadLocation(name))
		for _, hour := range []int{0, 1, 2, 3, 23} {
			minute := random.IntN(60)
			times := must(timetableOf(&jobv1.Schedule{Cron: fmt.Sprint(minute, hour, " * * *"), Timezone: name}))
			due := time.Date(2024, 1, 1, 0, 0, 0, 0, zone).Add(-time.Second)
			for day := 1; day <= 3*365; day++ {
				due = times.next(due)
				shown := due.In(zone)
				reading := time.Date(shown.Year(), shown.Month(), shown.Day(), shown.Hour(), shown.Minute(), 0, 0, time.UTC)
				late := reading.Sub(time.Date(2024, 1, day, hour, minute, 0, 0, time.UTC))
				change, _ := shown.ZoneBounds()
				if late != 0 && (late < 0 || late > 2*time.Hour || !change.Equal(due)) {
					t.Fatalf("%s, %d:%d, day %d: due at %v", name, hour, minute, day, shown)
				}
			}
		}
	}
}

func TestTimetablesThatAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		``:                                     "either --cron or --every",
		`cron: "@daily" every {seconds: 1}`:    "either --cron or --every",
		`every {nanos: 5}`:                     "from 1 second",
		`every {seconds: 60} timezone: "UTC"`:  "goes with --cron",
		`cron: "0 2 * *"`:                      "five fields",
		`cron: "0 0 2 * * *"`:                  "five fields",
		`cron: "0 24 * * *"`:                   "is no cron expression",
		`cron: "@reboot"`:                      "is no cron expression",
		`cron: "@every 1m"`:                    "no times of day",
		`cron: "TZ=UTC 0 2 * * *"`:             "zone is given apart",
		`cron: "0 0 30 2 *"`:                   "no date that exists",
		`cron: "@daily" timezone: "Mars/Base"`: "no time zone",
		`cron: "@daily" timezone: "Local"`:     "no time zone",
	} {
		if _, err := timetableOf(parse(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestDecisions(t *testing.T) {
	const none = -1
	minute := func(n float64) time.Time {
		return at("2030-01-01T00:00:00Z").Add(time.Duration(n * float64(time.Minute)))
	}
	for _, c := range []struct {
		settings        string
		now, goingSince float64
		action          action
		due             float64
		count           int64
	}{
		{``, 10, none, submit, 10, 1},
		{``, 10, 5, skip, 10, 1},
		{`overlap: OVERLAP_WAIT`, 35, 5, wait, none, 0},
		{`overlap: OVERLAP_ALLOW`, 10, 5, submit, 10, 1},
		{``, 19, none, submit, 10, 1},
		{``, 45, none, miss, 30, 3},
		{`catch_up: CATCH_UP_NONE`, 10.5, none, submit, 10, 1},
		{`catch_up: CATCH_UP_NONE`, 45, none, miss, 40, 4},
		{`catch_up: CATCH_UP_NONE`, 40.5, none, miss, 30, 3},
		{`catch_up: CATCH_UP_ALL`, 45, none, submit, 10, 1},
		{`catch_up: CATCH_UP_ALL`, 45, 44, wait, none, 0},
		{`catch_up: CATCH_UP_ALL`, 10, 5, skip, 10, 1},
		{`catch_up: CATCH_UP_ALL`, 1025, none, miss, 20, 2},
	} {
		settings := parse(`every {seconds: 600} ` + c.settings)
		settings.CreatedAt = timestamppb.New(minute(0))
		s := situation{settings: settings, times: must(timetableOf(settings)), due: minute(10), now: minute(c.now)}
		want := decision{action: c.action, count: c.count}
		if c.goingSince != none {
			s.goingSince = minute(c.goingSince)
		}
		if c.due != none {
			want.due = minute(c.due)
		}
		if got := decide(s); got != want {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}
