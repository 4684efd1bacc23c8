package ledger

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/pgtest"
	"github.com/jobd/jobd/server/internal/store/storetest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var newYear = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// projectOf is the label "project" of a job, which every third one lacks.
func projectOf(seq int64) string {
	if seq%3 == 0 {
		return ""
	}
	return fmt.Sprint("p", seq%20)
}

// record adds attempts as the queue would, and then removes their jobs' labels.
func record(db *store.Store, attempts []Attempt) {
	must(0, db.Write(func(tx *store.Tx) error {
		var batch Batch
		for _, a := range attempts {
			if project := projectOf(a.Job); project != "" {
				tx.Exec(`INSERT INTO labels (name, value, job) VALUES ('project', $1, $2) ON CONFLICT DO NOTHING`, project, a.Job)
			}
		}
		for _, a := range attempts {
			batch.Add(tx, a)
		}
		batch.Flush(tx)
		tx.Exec(`DELETE FROM labels`)
		return nil
	}))
}

func randomAttempt(random *rand.Rand, seq int64, users int, start time.Time, longest time.Duration) Attempt {
	length := time.Duration(1 + random.Int64N(int64(longest)))
	a := Attempt{
		Job: seq, ID: fmt.Sprintf("%036d", seq), Number: 1, Owner: fmt.Sprint("u", random.IntN(users)), Pool: fmt.Sprint("pool", seq%2),
		Size:  job.Size{Resources: job.Resources{MilliCPUs: 1000 * random.Int64N(3), Memory: 100 * random.Int64N(3)}, GPUs: random.IntN(2)},
		Start: start, End: start.Add(length),
	}
	if random.IntN(10) > 0 {
		a.Usage = &jobv1.Usage{CpuTime: durationpb.New(time.Duration(float64(length) * random.Float64())), PeakMemoryBytes: random.Int64N(150)}
	}
	return a
}

func TestSumsAgreeWithTheAttemptsThemselves(t *testing.T) {
	pgtest.Each(t, func(t *testing.T, url string) {
		db, random := storetest.Open(t, url), rand.New(rand.NewPCG(1, 0))
		moment := func() time.Time { return newYear.Add(time.Duration(random.IntN(40)) * 3 * time.Hour) }
		var attempts []Attempt
		for i := range int64(90) {
			attempts = append(attempts, randomAttempt(random, 1+i/2, 3, moment(), 50*time.Hour))
		}
		record(db, attempts[:45])
		record(db, attempts[45:])

		for i := range 60 {
			q := Query{By: []Grouping{{}, {ByPool: true}, {Label: "project"}}[i%3], Owner: []string{"", "u1"}[i%2], Daily: i%5 == 0}
			if i >= 6 {
				q.Since = moment()
				q.Until = q.Since.Add(time.Duration(1+random.IntN(24)) * 3 * time.Hour)
			}
			got := map[string][5]float64{}
			for _, s := range must(New(db).Sum(t.Context(), q)) {
				before := got[s.GetKey()]
				for k, more := range []float64{float64(s.GetAttempts()), s.GetWallSeconds(), s.GetCpuSeconds(), s.GetGpuSeconds(), s.GetUnusedMemoryByteSeconds()} {
					before[k] += more
				}
				got[s.GetKey()] = before
			}
			want := sumByHand(attempts, q)
			for key, sums := range want {
				for k := range sums {
					if math.Abs(got[key][k]-sums[k]) > 0.01 || len(got) != len(want) {
						t.Fatalf("%+v: %q has %v of %d keys, want %v of %d", q, key, got[key], len(got), sums, len(want))
					}
				}
			}
		}
	})
}

func sumByHand(attempts []Attempt, q Query) map[string][5]float64 {
	sums := map[string][5]float64{}
	since, until := cmp.Or(q.Since, newYear), cmp.Or(q.Until, newYear.AddDate(1, 0, 0))
	for _, a := range attempts {
		seconds := float64(min(a.End.UnixNano(), until.UnixNano())-max(a.Start.UnixNano(), since.UnixNano())) / 1e9
		if seconds <= 0 || q.Owner != "" && q.Owner != a.Owner {
			continue
		}
		key := map[Grouping]string{{}: a.Owner, {ByPool: true}: a.Pool, {Label: "project"}: projectOf(a.Job)}[q.By]
		sum := sums[key]
		if !a.End.After(until) {
			sum[0]++
		}
		sum[1] += seconds
		sum[2] += a.Usage.GetCpuTime().AsDuration().Seconds() * seconds / a.End.Sub(a.Start).Seconds()
		sum[3] += seconds * float64(a.Size.GPUs)
		if a.Usage != nil {
			sum[4] += seconds * float64(max(0, a.Size.Resources.Memory-a.Usage.GetPeakMemoryBytes()))
		}
		sums[key] = sum
	}
	return sums
}

func TestAUserSeesTheirOwnPartOfTheWhole(t *testing.T) {
	db := storetest.Open(t, "")
	hour := func(owner string, cpu time.Duration) Attempt {
		size := job.Size{Resources: job.Resources{MilliCPUs: 4000}}
		return Attempt{Job: 3, Owner: owner, Size: size, Start: newYear, End: newYear.Add(time.Hour), Usage: &jobv1.Usage{CpuTime: durationpb.New(cpu)}}
	}
	record(db, []Attempt{hour("ann", 3*time.Hour), hour("bob", time.Hour)})
	sums := must(New(db).Sum(t.Context(), Query{Owner: "bob", Shares: map[string]float64{"bob": 4}}))
	if len(sums) != 1 || sums[0].GetCpuPart() != 0.25 || sums[0].GetSharePart() != 0.8 || sums[0].GetUnusedCpuSeconds() != 3*3600 {
		t.Errorf("got %v", sums)
	}
}

// BenchmarkMonth sums 30 days, which begin and end at noon, of a million attempts by 200 users.
func BenchmarkMonth(b *testing.B) {
	for _, url := range []string{"", pgtest.Database(b)} {
		const attempts, month = 1_000_000, 30 * day
		db, random := storetest.Open(b, url), rand.New(rand.NewPCG(1, 0))
		since := newYear.Add(day / 2)
		var batch []Attempt
		for i := range int64(attempts) {
			batch = append(batch, randomAttempt(random, 1+i, 200, since.Add(month/attempts*time.Duration(i)), 10*time.Minute))
			if len(batch) == 10_000 {
				record(db, batch)
				batch = nil
			}
		}
		for name, by := range map[string]Grouping{"user": {}, "pool": {ByPool: true}, "label": {Label: "project"}} {
			b.Run(map[bool]string{true: "sqlite/", false: "postgres/"}[url == ""]+name, func(b *testing.B) {
				for b.Loop() {
					var counted int64
					for _, sum := range must(New(db).Sum(b.Context(), Query{By: by, Since: since, Until: since.Add(month + time.Hour)})) {
						counted += sum.GetAttempts()
					}
					if counted != attempts {
						b.Fatalf("it counted %d", counted)
					}
				}
			})
		}
	}
}
