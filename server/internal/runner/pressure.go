package runner

import (
	"context"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// memoryPeriod is how soon a job that waits for memory is dispatched once there is some.
const memoryPeriod = 50 * time.Millisecond

// Pressure implements [queue.Listener]. It has every user's memory, and nothing of their running jobs' files.
func (r *Runner) Pressure() *jobv1.Pressure {
	// The launches are counted first: one that ends meanwhile is then counted twice, and never left out.
	byUser := map[string]int64{}
	for _, value := range r.runs.Range {
		if current := value.(*run); !current.withWorker.Load() {
			byUser[current.job.Owner] += min(current.job.UnreservedMemory, 1<<48)
		}
	}
	for user, bytes := range r.config.Worker.ExpectedMemory() {
		byUser[user] += bytes
	}

	disk := r.config.Worker.Disk()
	pressure := &jobv1.Pressure{UserMemoryBytes: byUser, DiskFull: disk.Full, Fillers: disk.Fillers}
	for _, bytes := range byUser {
		pressure.UnreservedMemoryBytes += bytes
	}
	return pressure
}

// OfferedPressure is [Runner.Pressure] for the other nodes. Its figures are coarse, since each change is a write that
// they all read. It names only the users who have a total.
func (r *Runner) OfferedPressure() *jobv1.Pressure {
	const steps = 32
	roundUp := func(bytes, total int64) int64 {
		step := max(1, total/steps)
		return (bytes + step - 1) / step * step
	}
	p := r.config.Policy()
	pressure := r.Pressure()
	pressure.UnreservedMemoryBytes = roundUp(pressure.GetUnreservedMemoryBytes(), p.Capacity.MemoryBytes)

	memory := pressure.GetUserMemoryBytes()
	pressure.UserMemoryBytes = map[string]int64{}
	pressure.UserDiskBytes = map[string]int64{}
	for name, disk := range r.config.Worker.DiskByGroup() {
		user, err := p.Find(name)
		if err != nil {
			continue
		}
		if total := user.GetPolicy().GetTotalMemoryBytes(); total > 0 {
			pressure.UserMemoryBytes[name] = roundUp(memory[name], total)
		}
		if step := user.GetPolicy().GetTotalDiskBytes() / steps; step > 0 {
			pressure.UserDiskBytes[name] = disk / step * step // rounded down, so that no job is stopped too soon
		}
	}
	return pressure
}

// MemoryAwaited implements [queue.Listener].
func (r *Runner) MemoryAwaited() { r.memoryAwaited.Notify() }

// dispatchForMemory dispatches whenever the memory that running jobs are expected to need has fallen, for as long as a
// job waits for that. It ends with ctx.
func (r *Runner) dispatchForMemory(ctx context.Context) {
	for {
		select {
		case <-r.memoryAwaited:
		case <-ctx.Done():
			return
		}
		r.awaitFall(ctx)
		if ctx.Err() == nil { // if a job still waits after this, the dispatch says so again
			store.LogFailure(r.config.Logger, "start the jobs that wait for memory", r.config.Claims.Dispatch())
		}
	}
}

// awaitFall returns once the unreserved memory has fallen. It gives up after a second, since that may have happened
// between the dispatch and its own first look.
func (r *Runner) awaitFall(ctx context.Context) {
	const noticeable = 1 << 20
	var highest int64
	for range time.Second / memoryPeriod {
		now := r.Pressure().GetUnreservedMemoryBytes()
		if now < highest-noticeable {
			return
		}
		highest = max(highest, now)
		select {
		case <-time.After(memoryPeriod):
		case <-ctx.Done():
			return
		}
	}
}
