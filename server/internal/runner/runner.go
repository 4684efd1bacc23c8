// Package runner takes each attempt from its claim to its stored result.
//
// The queue tells the [Runner] of each claim. One goroutine then gets the attempt's image and files, starts it through
// the [Worker], and stores each change of its state. A job outlives jobd: the next runner adopts what this one leaves.
// [Control] and [Monitor] act on and look at the attempts that are running, and [Offers] hands jobs to consumers.
package runner

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/secrets"
	"github.com/jobd/jobd/server/internal/wake"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

// retryDelay is the pause before another try at what a full disk or an outage has refused.
const retryDelay = time.Second

// Worker is the part of a [worker.Worker] that the runner needs. [LocalWorker] adapts one.
type Worker interface {
	Start(worker.Spec) (Attempt, error)
	Attempt(worker.ID) (Attempt, error)
	Running() []Attempt
	Remove(worker.ID) error
	KeepWarm(name string, count int, like worker.Spec) error
	ExpectedMemory() map[string]int64
	Disk() worker.Disk
	DiskByGroup() map[string]int64
	LimitDisk(byGroup map[string]int64)
}

// Attempt is the part of a [worker.Attempt] that the runner needs.
type Attempt interface {
	artifacts.EndedAttempt
	artifacts.Holdable
	Dir() string
	State() worker.State
	Status() worker.Status
	Changed() <-chan struct{}
	Done() <-chan struct{}
	Stop(ctx context.Context, grace time.Duration) (worker.Status, error)
	SetPaused(ctx context.Context, paused bool) error
	Renew(lease time.Time)
	Output(context.Context, worker.OutputOptions) (*worker.OutputReader, error)
}

// Images is the part of an [image.Store] that the runner needs.
type Images interface {
	Get(context.Context, image.Reference, image.Options) (*image.Lease, error)
}

// Fleets finds the machine for a job that a fleet's manager has claimed.
type Fleets interface {
	Reach(ctx context.Context, pool, instance string) (worker.Runtime, error)
}

// Config sets up a [Runner].
type Config struct {
	Worker Worker
	Images Images
	Fleets Fleets

	Membership cluster.Membership
	Jobs       *queue.Jobs
	Claims     *queue.Claims
	Events     *queue.Events
	Disks      *queue.Disks

	Files    *files.Store
	Storage  *artifacts.Storage
	Holds    *artifacts.Holds
	Archiver *artifacts.Archiver
	Pins     *artifacts.Pins
	Secrets  *secrets.Vault

	// Policy returns the one in force.
	Policy func() *policy.Policy
	// Defaults returns the limits and the account that a user's job gets if it asks for none.
	Defaults func(*policy.Policy, policy.User) *jobv1.RunJobRequest
	Audit    audit.Log
	Metrics  *metrics.Metrics
	Logger   *slog.Logger
	// Echo gets a copy of all output, unless it is nil.
	Echo io.Writer
}

// Runner runs the jobs that this node has claimed. It implements [queue.Listener].
type Runner struct {
	config        Config
	pullTurns     pullTurns
	diskTotals    diskTotals
	warmer        *warmer
	memoryAwaited wake.Signal
	runs          sync.Map // of *run, by the job's id

	accepting context.Context //nolint:containedctx // it ends at Drain
	drain     context.CancelFunc
	alive     context.Context //nolint:containedctx // it ends at Close
	close     context.CancelFunc
	launches  sync.WaitGroup // the jobs that are claimed, and not yet with the worker
	tasks     sync.WaitGroup // all the runner's goroutines
}

// New returns a runner that listens to the queue's claims.
func New(config Config) *Runner {
	r := &Runner{config: config, memoryAwaited: wake.New()}
	r.diskTotals.config = &r.config
	r.diskTotals.left = map[string]int64{}
	r.warmer = &warmer{config: &r.config, asked: wake.New(), latest: map[string]job.Spec{}, failures: map[string]string{}}
	r.alive, r.close = context.WithCancel(context.Background())
	r.accepting, r.drain = context.WithCancel(r.alive)
	config.Claims.SetListener(r)
	return r
}

// Run keeps the queue and the worker up to date with each other's counts of memory and disk, and the pools'
// containers warm, until ctx ends. It is for a node that has a worker.
func (r *Runner) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() { r.diskTotals.keepCurrent(ctx) })
	tasks.Go(func() { r.warmer.run(ctx) })
	r.dispatchForMemory(ctx)
	tasks.Wait()
}

// Reconfigure takes up the policy in force.
func (r *Runner) Reconfigure() { r.warmer.asked.Notify() }

// Claimed implements [queue.Listener].
func (r *Runner) Claimed(j queue.Job) { r.begin(j, launch) }

// StopAsked implements [queue.Listener].
func (r *Runner) StopAsked(id worker.ID, grace time.Duration) {
	current := r.runOf(id.Job)
	if current != nil && current.id == id { // word of a requeue must not reach the attempt that follows it
		current.stop.ask(grace)
	}
}

// PauseAsked implements [queue.Listener].
func (r *Runner) PauseAsked(id string, paused bool) {
	if current := r.runOf(id); current != nil {
		current.pause.ask(paused)
	}
}

// Assigned implements [queue.Listener]. It adopts the jobs that it has not heard of, and kills those that it has lost.
func (r *Runner) Assigned(jobs []queue.Job) {
	assigned := map[worker.ID]queue.Job{}
	for _, j := range jobs {
		assigned[j.AttemptID(j.Attempt())] = j
	}
	for _, value := range r.runs.Range {
		current := value.(*run)
		if !assigned[current.id].SameClaim(current.job) {
			current.disown()
		}
	}
	for _, j := range jobs {
		current := r.runOf(j.ID)
		isFollowed := current != nil && current.job.SameClaim(j)
		if !isFollowed && !r.draining() {
			r.begin(j, adopt)
		}
	}
	if !r.config.Membership.Lease().Endless {
		r.killStrays(assigned)
	}
}

// killStrays ends the attempts that the cluster has given up on while this node was away, and perhaps run elsewhere.
func (r *Runner) killStrays(assigned map[worker.ID]queue.Job) {
	for _, attempt := range r.config.Worker.Running() {
		if _, isAssigned := assigned[attempt.ID()]; isAssigned {
			continue
		}
		r.tasks.Go(func() {
			if _, err := attempt.Stop(r.alive, 0); err == nil {
				r.config.Logger.Warn("killed an attempt that the cluster has given up on", "attempt", attempt.ID())
			}
			r.config.Archiver.Wake()
		})
	}
	r.config.Archiver.Wake()
}

// begin starts the goroutine of a claimed job. obtain returns the job's attempt, or else has stored why there is none.
func (r *Runner) begin(j queue.Job, obtain func(*run) Attempt) {
	current := newRun(r, j)
	r.runs.Store(j.ID, current)
	r.launches.Add(1)
	r.tasks.Go(func() {
		defer r.runs.CompareAndDelete(j.ID, current) // the job's next attempt may have begun
		defer current.image.release()
		attempt := obtain(current)
		current.withWorker.Store(true)
		r.launches.Done()
		if attempt != nil {
			current.follow(attempt)
		}
	})
}

func (r *Runner) runOf(id string) *run {
	value, _ := r.runs.Load(id)
	current, _ := value.(*run)
	return current
}

// Pull returns how far the pull of a job's image has got, or nil if the job is not waiting for one on this node.
func (r *Runner) Pull(j queue.Job) *jobv1.PullProgress {
	current := r.runOf(j.ID)
	if current == nil || j.State() != job.Created {
		return nil
	}
	return current.image.progress.Load()
}

// Drain launches no more jobs. Those that are queued stay so, for the next start, and those that are waiting for an
// image or for files join them.
func (r *Runner) Drain() {
	r.config.Membership.Leave()
	r.drain()
	_ = r.config.Claims.Dispatch() // whatever comes of it, the transactions that could claim a job are then over
	r.launches.Wait()
}

func (r *Runner) draining() bool { return r.accepting.Err() != nil }

// Close stops following jobs. The result of each that has ended is stored first.
func (r *Runner) Close() {
	r.Drain()
	r.close()
	r.tasks.Wait()
}
