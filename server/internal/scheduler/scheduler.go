// Package scheduler takes jobs from the store to the worker, and their results back.
//
// The store is the truth: a state is shown to nobody before it is stored.
package scheduler

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// retryDelay is the pause before another try at a write that the store refused.
const retryDelay = time.Second

// Config sets up a scheduler.
type Config struct {
	Store  *store.Store
	Worker *worker.Worker
	Policy func() *policy.Policy // the one in force
	Audit  audit.Log
	Echo   io.Writer // gets a copy of all output, unless it is nil
	Logger *slog.Logger
}

// Scheduler runs the stored jobs, first in, first out.
type Scheduler struct {
	config   Config
	bootID   string
	watchers watchers
	closed   context.Context //nolint:containedctx // the scheduler's lifetime
	close    context.CancelFunc

	launches sync.WaitGroup // jobs that are claimed and not yet with the worker
	runs     sync.WaitGroup // goroutines that follow a job

	mu       sync.Mutex     // guards the rest, and is held while jobs are claimed
	running  map[string]int // by pool
	draining bool
}

// New resumes the jobs that an earlier scheduler left, and starts those that are queued.
func New(ctx context.Context, config Config) (*Scheduler, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	active, err := config.Store.Active(ctx)
	if err != nil {
		return nil, err
	}
	s := &Scheduler{config: config, running: map[string]int{}, bootID: strings.TrimSpace(string(bootID))}
	s.closed, s.close = context.WithCancel(context.WithoutCancel(ctx))
	s.mu.Lock()
	for _, job := range active {
		s.run(job, s.resume)
	}
	s.mu.Unlock()
	s.Dispatch()
	return s, nil
}

// Dispatch starts queued jobs while there are slots.
func (s *Scheduler) Dispatch() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, pool := range s.config.Policy().Config.Pools {
		s.fill(name, *pool.Slots)
	}
}

func (s *Scheduler) fill(pool string, slots int) {
	for !s.draining && s.running[pool] < slots {
		job, err := s.config.Store.Claim(s.closed, pool, s.bootID)
		if errors.Is(err, store.ErrNotFound) {
			return
		} else if err != nil {
			s.config.Logger.Error("cannot take a job from the queue", "error", err)
			time.AfterFunc(retryDelay, s.Dispatch)
			return
		}
		s.watchers.wake(job.GetId())
		s.run(job, s.launch)
	}
}

// run holds a slot for a job until its result is stored. s.mu must be held.
func (s *Scheduler) run(job store.Row, obtain func(store.Row) (*worker.Attempt, *worker.Status)) {
	s.running[job.GetRequest().GetPool()]++
	s.launches.Add(1)
	s.runs.Go(func() {
		attempt, failure := obtain(job)
		s.launches.Done()
		s.watchers.wake(job.GetId()) // for a stop that came during the launch
		if failure != nil {
			s.record(job, *failure, "")
		} else {
			s.follow(job, attempt)
		}
		s.mu.Lock()
		s.running[job.GetRequest().GetPool()]--
		s.mu.Unlock()
		s.Dispatch()
	})
}

// Drain starts no more jobs. Those that are queued stay so, for the next start.
func (s *Scheduler) Drain() {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	s.launches.Wait()
}

// Close stops following jobs. The result of each that has ended is stored first.
func (s *Scheduler) Close() {
	s.Drain()
	s.close()
	s.runs.Wait()
}
