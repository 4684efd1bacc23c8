package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/trace"
)

var (
	// ErrNotFound is the error for an attempt that was never started here, or was removed.
	ErrNotFound = errors.New("no such attempt")
	// ErrClosed is the error for using a worker, or one of its running attempts, after Close.
	ErrClosed = errors.New("the worker is closed")
)

// Config sets up a [Worker]. Only Dir is required.
type Config struct {
	// Dir holds the attempts' records, output and directories. One worker uses it at a time.
	Dir string
	// Shim is the path of jobd-shim. The default is beside this program, or else on PATH.
	Shim string
	// CgroupParent is an existing cgroup, as /proc/self/cgroup would name it, to hold the jobs'
	// cgroups. The default is this process's own. On pure cgroup v2 the process then moves into a
	// child of that cgroup until Close or, if others share it, the jobs go to the top level.
	CgroupParent string
	// Totals caps all attempts together, as far as the host can; see [Worker.Host].
	Totals Totals
	// Hidden lists files and directories, besides Dir, that jobs must not see.
	Hidden []string
	// Bridge, which may be nil, connects the attempts whose network is [Bridged].
	Bridge Bridge
	// Spares keeps a few shims started ahead while attempts are coming, so that those begin sooner.
	// None is used twice.
	Spares bool
	// NoTracing leaves eBPF unused.
	NoTracing bool
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Worker starts attempts and keeps track of them.
type Worker struct {
	dir, shim string
	hidden    []string
	log       *slog.Logger
	lock      *os.File
	host      Host
	cgroups   *cgroup.Tree  // nil if the host has none for us
	disks     []string      // what I/O limits apply to
	tracer    *trace.Tracer // nil if the host has no eBPF for us
	bridge    Bridge
	totals    Totals
	linger    time.Duration // see defaultLinger
	groups    groups
	accounts  sync.Map     // of knownAccount, by name
	stock     *stock       // nil without spares
	written   atomic.Int64 // by all attempts

	busy      sync.WaitGroup // one for each entry of live
	closeOnce sync.Once

	initMu     sync.Mutex // guards initCopied
	initCopied bool

	mu       sync.Mutex      // guards the rest
	live     map[ID]*Attempt // the attempts that still hold a shim or a cgroup
	refusing bool            // no more may start
}

// New opens a worker, and adopts the attempts that an earlier one left running in config.Dir.
func New(config Config) (_ *Worker, err error) {
	w := &Worker{
		log:    cmp.Or(config.Logger, slog.Default()),
		bridge: config.Bridge,
		linger: defaultLinger,
		live:   map[ID]*Attempt{},
	}
	if config.Spares {
		w.stock = &stock{}
	}
	w.shim, err = findShim(config.Shim)
	if err != nil {
		return nil, err
	}
	if err := w.openDir(config); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = w.Close()
		}
	}()
	if err := w.probeHost(config); err != nil {
		return nil, err
	}
	if err := w.setTotals(config.Totals); err != nil {
		return nil, err
	}
	if err := w.adoptAll(); err != nil {
		return nil, err
	}
	w.sweepBridge()
	return w, nil
}

func findShim(path string) (string, error) {
	if path == "" {
		self, _ := os.Executable()
		beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), "jobd-shim"))
		if err == nil {
			return beside, nil
		}
	}
	found, err := exec.LookPath(cmp.Or(path, "jobd-shim"))
	if err != nil {
		return "", fmt.Errorf("jobd-shim must be installed beside this program or on PATH: %w", err)
	}
	return filepath.Abs(found)
}

func (w *Worker) openDir(config Config) (err error) {
	if config.Dir == "" {
		return errors.New("the worker needs a directory")
	}
	for _, dir := range append([]string{config.Dir}, config.Hidden...) {
		dir, err = filepath.Abs(dir)
		if err != nil {
			return err
		}
		w.hidden = append(w.hidden, dir)
	}
	w.dir = w.hidden[0]
	if err := errors.Join(os.MkdirAll(w.attemptsDir(), 0o700), os.MkdirAll(w.liveDir(), 0o700)); err != nil {
		return err
	}
	w.lock, err = os.Open(w.dir)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(w.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = w.lock.Close()
		return fmt.Errorf("another worker is using %s: %w", w.dir, err)
	}
	return nil
}

// Attempt returns an attempt that this worker or an earlier one started.
func (w *Worker) Attempt(id ID) (*Attempt, error) {
	if a := w.liveAttempt(id); a != nil {
		return a, nil
	}
	loaded, err := w.load(id)
	if a := w.liveAttempt(id); a != nil { // it began meanwhile, and what was loaded is half made
		return a, nil
	}
	return loaded, err
}

func (w *Worker) liveAttempt(id ID) *Attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.live[id]
}

// Running returns the attempts that have not ended, adopted ones included, in no order.
func (w *Worker) Running() []*Attempt {
	return slices.DeleteFunc(w.liveAttempts(), func(a *Attempt) bool { return a.view.Get().Exit != nil })
}

func (w *Worker) liveAttempts() []*Attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.live))
}

// Remove deletes an attempt with its output and files. It is an [ErrTransition] until the attempt
// has ended. Removing one that does not exist is no error.
func (w *Worker) Remove(id ID) error {
	if !id.valid() {
		return nil
	}
	if a := w.liveAttempt(id); a != nil {
		if state := a.view.Get().state(); !state.Final() {
			return fmt.Errorf("%w: %v is %v, so it cannot be removed", ErrTransition, id, state)
		}
		<-a.released
	}
	return RemoveDir(w.attemptDir(id))
}

// Shutdown refuses new attempts, and stops the running ones with the reason [Shutdown].
func (w *Worker) Shutdown(ctx context.Context) error {
	attempts := w.refuse()
	for _, a := range attempts {
		a.send(control.Command{Stop: &control.Stop{Cause: control.Shutdown, Grace: DefaultGrace}})
	}
	for _, a := range attempts {
		if _, err := a.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (w *Worker) refuse() []*Attempt {
	w.mu.Lock()
	w.refusing = true
	w.mu.Unlock()
	return w.liveAttempts()
}

// Close releases the worker. Attempts that are running go on, for a later worker to adopt; if there
// are none, no cgroup is left behind.
func (w *Worker) Close() (err error) {
	w.closeOnce.Do(func() {
		attempts := w.refuse()
		for _, a := range attempts {
			a.detach()
		}
		w.busy.Wait()
		if w.stock != nil {
			w.stock.close()
		}
		if w.tracer != nil {
			w.tracer.Close()
		}
		running := slices.ContainsFunc(attempts, func(a *Attempt) bool { return a.view.Get().Exit == nil })
		if w.cgroups != nil && !running {
			w.sweepTrees()
			err = w.cgroups.Close()
		}
		// A child that is being forked has a copy of the descriptor, so closing is not enough.
		err = errors.Join(err, unix.Flock(int(w.lock.Fd()), unix.LOCK_UN), w.lock.Close())
	})
	return err
}

// register enters a new attempt. Its caller must see that release follows.
func (w *Worker) register(a *Attempt) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refusing {
		return ErrClosed
	}
	if w.live[a.id] != nil {
		return errStartedTwice(a.id)
	}
	w.live[a.id] = a
	w.busy.Add(1)
	return nil
}

func (w *Worker) release(a *Attempt) {
	w.mu.Lock()
	delete(w.live, a.id)
	w.mu.Unlock()
	close(a.released)
	w.busy.Done()
}
