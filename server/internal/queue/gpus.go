package queue

import (
	"fmt"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// gpuStock is how the host's GPUs stand. It is read only if a queued job wants any.
type gpuStock struct {
	wanted bool
	free   []string
	// spare is how many of those no job has set aside. It is negative once one is waiting for more.
	spare int
}

func (g *gpuStock) read(s *store.Session, all []string) {
	taken := store.Column[string](s, `SELECT name FROM gpus`)
	g.free = slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(taken, name) })
	g.spare = len(g.free)
}

// assignGPUs gives a job that is being claimed its own, and returns their names.
func (t *txn) assignGPUs(j Job, stock *gpuStock) (names []string) {
	if j.gpus > 0 {
		names, stock.free = stock.free[:j.gpus:j.gpus], stock.free[j.gpus:]
	}
	for _, name := range names {
		t.Exec(`INSERT INTO gpus VALUES ($1, $2)`, name, j.seq)
	}
	return names
}

// carryGPUs names a running job's GPUs in its next status, and frees them if it no longer runs.
func (t *txn) carryGPUs(j Job, next *jobv1.JobStatus) {
	if next.GetState() != queued {
		next.Gpus = j.GetStatus().GetGpus()
	}
	if !isRunning(next.GetState()) {
		t.Exec(`DELETE FROM gpus WHERE job = $1`, j.seq)
	}
}

// DescribeGPUs returns a count with its unit.
func DescribeGPUs(count int) string {
	if count == 1 {
		return "1 GPU"
	}
	return fmt.Sprint(count, " GPUs")
}
