// Package scheduler takes jobs from the queue to the worker, and their results back.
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
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/depot"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/fleet"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/image"
)

// retryDelay is the pause before another try at what a full or failing disk refused.
const retryDelay = time.Second

// Config sets up a scheduler.
type Config struct {
	Store   *store.Store
	Files   *files.Store
	Worker  *worker.Worker // this and Images are nil on a node that only serves the API
	Images  *image.Store
	Policy  func() *policy.Policy // the one in force
	Audit   audit.Log
	Metrics *metrics.Metrics
	Echo    io.Writer // gets a copy of all output, unless it is nil
	Logger  *slog.Logger
	Node    *NodeConfig // nil for a server that is on its own
}

// Scheduler runs the stored jobs.
type Scheduler struct {
	// Queue is for reading, and for the changes that involve neither the worker nor files.
	Queue  *queue.Queue
	Depot  depot.Depot
	Fleets *fleet.Fleets

	// These are nil for a server that is on its own.
	Peers     *cluster.Peers
	member    *cluster.Member
	shared    *depot.Shared
	unsettled chan struct{} // wakes keepSettling
	behind    atomic.Bool   // the archive has failed lately, so results do not wait for it

	config   Config
	born     time.Time
	watchers watchers
	holders  holders
	fetches  fetches
	replaced chan error
	due      chan struct{}   // wakes keepTime
	littered chan struct{}   // wakes keepTidy
	drained  context.Context //nolint:containedctx // it ends at Drain
	drain    context.CancelFunc
	closed   context.Context //nolint:containedctx // the scheduler's lifetime
	close    context.CancelFunc

	launches sync.WaitGroup // jobs that are claimed and not yet with the worker
	tasks    sync.WaitGroup // all of its goroutines
	turns    sync.Map       // of chan struct{}, by user: see takeTurn
	runs     sync.Map       // of *run, by the job's id
}

// New resumes the jobs that an earlier scheduler left, and starts those that are queued.
func New(ctx context.Context, config Config) (*Scheduler, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	s := &Scheduler{config: config, born: time.Now(), replaced: make(chan error, 1), due: make(chan struct{}, 1), littered: make(chan struct{}, 1)}
	s.Queue = &queue.Queue{Store: config.Store, Rules: s.rules, Listener: listener{s}, Metrics: config.Metrics, BootID: strings.TrimSpace(string(bootID))}
	s.Depot = depot.Local{Files: config.Files, Queue: s.Queue}
	s.Fleets = s.newFleets()
	s.closed, s.close = context.WithCancel(context.WithoutCancel(ctx))
	s.drained, s.drain = context.WithCancel(s.closed)
	s.complain("remove the inputs that belong to no job", config.Files.Sweep(func(id string) (bool, error) {
		_, err := s.Queue.Find(id, "")
		if errors.Is(err, queue.ErrNotFound) {
			return false, nil
		}
		return true, err
	}))
	if config.Node == nil {
		err = s.Queue.Resume()
	} else {
		err = s.join(config.Node)
	}
	if err != nil {
		s.close()
		s.tasks.Wait()
		return nil, err
	}
	s.Reconfigure()
	s.tasks.Go(s.keepTime)
	s.tasks.Go(s.keepTidy)
	return s, nil
}

// Reconfigure takes up a new policy.
func (s *Scheduler) Reconfigure() {
	s.complain("take up the pools' settings", s.Queue.Reconfigure())
	s.Fleets.Reconfigure(s.drained)
}

// complain logs an error of work that nobody waits for.
func (s *Scheduler) complain(task string, err error) {
	if err != nil && !errors.Is(err, store.ErrUnavailable) { // which the member tells of, once
		s.config.Logger.Error("cannot "+task, "error", err)
	}
}

type listener struct{ *Scheduler }

func (l listener) Claimed(job queue.Job)     { l.begin(job, l.launch) }
func (l listener) Assigned(jobs []queue.Job) { l.adopt(jobs) }
func (l listener) Littered()                 { signal(l.littered) }
func (l listener) Stirred(pool string)       { l.Fleets.Stir(pool) }
func (l listener) Due()                      { signal(l.due) }

func (l listener) Changed(id string) {
	if id == "" {
		l.watchers.wakeAll()
		return
	}
	l.watchers.wake(id)
	l.watchers.wake(anyJob)
}

func (l listener) StopAsked(id string, grace time.Duration) {
	if r, ok := l.runs.Load(id); ok {
		r.(*run).askStop(grace)
	}
}

// Drain starts no more jobs. Those that are queued stay so, for the next start, and those that
// are waiting for an image join them.
func (s *Scheduler) Drain() {
	if s.drain(); s.member != nil {
		s.member.Leave()
	}
	_ = s.Queue.Dispatch() // whatever comes of it, the transactions that could claim a job are then over
	s.launches.Wait()
}

func (s *Scheduler) draining() bool { return s.drained.Err() != nil }

// Close stops following jobs. The result of each that has ended is stored first.
func (s *Scheduler) Close() {
	s.Drain()
	s.Fleets.Wait()
	s.close()
	if s.tasks.Wait(); s.Peers != nil {
		s.Peers.Close()
	}
}

// RestoreWarning says what an admin must do about a server that was restored from a backup. It is empty once they have.
func (s *Scheduler) RestoreWarning() (string, error) {
	pools, err := s.Queue.RestoredPools()
	if len(pools) == 0 {
		return "", err
	}
	return "this server was restored from a backup, so it lacks the revocations and the changes to users that were made since; " +
		"repeat those, stop the queued jobs that have run elsewhere, and then run jobc pool resume for each of: " + strings.Join(pools, ", "), nil
}
