// Package ledger keeps what each attempt has used, for good: its rows outlive the removal of their job.
//
// Package queue adds an attempt in the transaction that ends it, through a [Batch]. The API reads with [Ledger.Sum].
// An attempt has a row for each day on which it ran, and each day has running sums. So a sum over a long time reads the
// attempts' own rows only for the days at its two ends.
package ledger

import (
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
)

const day = 24 * time.Hour

// dayOf returns the number of the day, in UTC and from 1970, that holds a time.
func dayOf(t time.Time) int64 { return t.UnixNano() / int64(day) }

func startOf(number int64) time.Time { return time.Unix(0, number*int64(day)) }

// Attempt is one that has run and ended.
type Attempt struct {
	// Job is the seq of its job, or of its array.
	Job    int64
	ID     string
	Number int32
	Owner  string
	Pool   string
	// Unlabelled is set if the job is known to have no labels, which saves looking for them.
	Unlabelled bool
	Size       job.Size
	Start, End time.Time
	// Usage is nil if nothing was measured.
	Usage *jobv1.Usage
}

// amounts are what the ledger adds up. Times are in seconds, and memory is in byte-seconds.
type amounts struct {
	attempts       int64
	wall           float64
	cpu            float64
	memory         float64
	gpu            float64
	reservedCPU    float64
	reservedMemory float64
	unusedCPU      float64
	unusedMemory   float64
}

// amountColumns names the fields of [amounts], in order.
const amountColumns = `attempts, wall, cpu, memory, gpu, reserved_cpu, reserved_memory, unused_cpu, unused_memory`

// times returns all the fields but attempts.
func (a *amounts) times() []*float64 {
	return []*float64{&a.wall, &a.cpu, &a.memory, &a.gpu, &a.reservedCPU, &a.reservedMemory, &a.unusedCPU, &a.unusedMemory}
}

// columns returns pointers to the fields, to scan into.
func (a *amounts) columns() []any {
	columns := []any{&a.attempts}
	for _, field := range a.times() {
		columns = append(columns, field)
	}
	return columns
}

// values returns the fields, as a statement's arguments.
func (a *amounts) values() []any {
	values := []any{a.attempts}
	for _, field := range a.times() {
		values = append(values, *field)
	}
	return values
}

// add adds a multiple of another's times, and leaves the count of attempts as it is.
func (a *amounts) add(factor float64, other amounts) {
	theirs := other.times()
	for i, field := range a.times() {
		*field += factor * *theirs[i]
	}
}

// amountsOf returns all that an attempt has used and reserved.
func amountsOf(attempt Attempt) amounts {
	wall := attempt.End.Sub(attempt.Start).Seconds()
	a := amounts{
		attempts:       1,
		wall:           wall,
		cpu:            attempt.Usage.GetCpuTime().AsDuration().Seconds(),
		memory:         wall * float64(attempt.Usage.GetPeakMemoryBytes()),
		gpu:            wall * float64(attempt.Size.GPUs),
		reservedCPU:    wall * attempt.Size.Resources.CPUs(),
		reservedMemory: wall * float64(attempt.Size.Resources.Memory),
	}
	if attempt.Usage != nil {
		a.unusedCPU = max(0, a.reservedCPU-a.cpu)
		a.unusedMemory = max(0, a.reservedMemory-a.memory)
	}
	return a
}

// addTo adds some amounts, with their attempts, to the sum that has a key. With a sign of -1 it takes them away.
func addTo[K comparable](sums map[K]*amounts, key K, sign int64, more amounts) {
	if sums[key] == nil {
		sums[key] = &amounts{}
	}
	sums[key].attempts += sign * more.attempts
	sums[key].add(float64(sign), more)
}
