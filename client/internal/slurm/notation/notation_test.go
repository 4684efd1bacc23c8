package notation

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestTimes(t *testing.T) {
	now := time.Date(2030, 3, 15, 12, 30, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string][2]string{
		"now":                 {"2030-03-15T12:30:00"},
		"now+90":              {"2030-03-15T12:31:30"},
		"NOW-2days":           {"2030-03-13T12:30:00"},
		"now+1week":           {"2030-03-22T12:30:00"},
		"16:00":               {"2030-03-15T16:00:00"},
		"teatime":             {"2030-03-15T16:00:00"},
		"4:05 PM":             {"2030-03-15T16:05:00"},
		"midnight":            {"2030-03-16T00:00:00", "2030-03-15T00:00:00"},
		"today":               {"2030-03-15T00:00:00"},
		"tomorrow":            {"2030-03-16T00:00:00"},
		"2031-01-02":          {"2031-01-02T00:00:00"},
		"2031-01-02T03:04:05": {"2031-01-02T03:04:05"},
		"01/02/31-03:04":      {"2031-01-02T03:04:00"},
		"010231":              {"2031-01-02T00:00:00"},
		"01/02":               {"2031-01-02T00:00:00", "2030-01-02T00:00:00"},
		"1225":                {"2030-12-25T00:00:00", "2029-12-25T00:00:00"},
	} {
		if want[Past] == "" {
			want[Past] = want[Future]
		}
		for _, tense := range []Tense{Future, Past} {
			got, err := ParseTime(text, now, tense)
			if err != nil || got.Format(TimeLayout) != want[tense] || got.Location() != now.Location() {
				t.Errorf("%s in the tense %d: %v, %v", text, tense, got, err)
			}
		}
	}
	for _, text := range []string{"", "soon", "25:00", "2030-02-30", "now+", "now+999999999weeks", "now+1month"} {
		if got, err := ParseTime(text, now, Future); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
}

func TestLengthsOfTime(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0:                          "0:00 00:00:00 00:00:00",
		61*time.Second + 5_000_000: "1:01 00:01:01 01:01.005",
		10 * time.Hour:             "10:00:00 10:00:00 10:00:00",
		49 * time.Hour:             "2-01:00:00 2-01:00:00 2-01:00:00",
	} {
		if got := Short(d) + " " + Long(d) + " " + Precise(d); got != want {
			t.Errorf("%v is %s", d, got)
		}
	}
	for _, text := range []string{"", "1h", "1:2:3:4", "-5", "1.5", "99999999999"} {
		if got, err := ParseLimit(text); err == nil {
			t.Errorf("%q is %v", text, got)
		}
	}
}

func TestIndexesReadBackAsTheyAreWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		indexes := []int64{random.Int64N(3)}
		for range random.IntN(20) {
			indexes = append(indexes, indexes[len(indexes)-1]+1+random.Int64N(2))
		}
		if got, err := ParseIndexes(Indexes(indexes)); err != nil || !slices.Equal(got, indexes) {
			t.Fatalf("%v came back as %v, %v", indexes, got, err)
		}
	}
	for _, text := range []string{"", "1,", "3-1", "1-9:0", "0-100000", "1-999999999999999", strings.Repeat("1-50000,", 9) + "1"} {
		if _, err := ParseIndexes(text); err == nil {
			t.Errorf("%.20q was taken", text)
		}
	}
}
