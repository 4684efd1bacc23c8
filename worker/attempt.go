package worker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/notify"
	"github.com/jobd/jobd/worker/internal/trace"
)

// DefaultGrace is the time between SIGTERM and SIGKILL at a timeout or a shutdown.
const DefaultGrace = 10 * time.Second

// Attempt is one run of a job.
type Attempt struct {
	worker   *Worker
	id       ID
	home     string // its directory
	manifest manifest

	view    notify.Value[record]        // updated at each report of the shim's
	state   notify.Value[State]         // updated only when it changes
	journal notify.Value[trace.Summary] // updated at each event, and at the end
	network atomic.Pointer[trace.Scope] // set while it has counted from the start
	series  series
	peaks   livePeaks

	connected chan struct{} // closed once conn is set, or never will be
	done      chan struct{} // closed once view has an exit
	released  chan struct{} // closed once the worker has let go: after the end, or at Close
	detached  chan struct{} // closed at Close
	conn      *shimConn
	forced    atomic.Pointer[control.Stop] // a stop that had to go around the shim

	holdMu  sync.Mutex // guards holders, and keeps the messages about them in order
	holders int

	writing    chan struct{} // holds a value while input is written, and so guards inputsSent
	inputsSent int64
	saving     chan struct{} // holds a value during a checkpoint

	// These belong to the goroutine that launches or adopts the attempt, then to supervise.
	root   *os.Root
	shim   *os.Process // nil if adopted
	scope  *trace.Scope
	events *trace.Journal
}

func (w *Worker) newAttempt(id ID) *Attempt {
	a := &Attempt{
		worker:    w,
		id:        id,
		home:      w.attemptDir(id),
		connected: make(chan struct{}),
		done:      make(chan struct{}),
		released:  make(chan struct{}),
		detached:  make(chan struct{}),
	}
	a.writing = make(chan struct{}, 1)
	a.saving = make(chan struct{}, 1)
	a.state.Set(Created)
	return a
}

// ID returns the attempt's name.
func (a *Attempt) ID() ID { return a.id }

// Dir returns the path on the host of the directory that the job knows as JOB_DIR. The job
// controls what is in it.
func (a *Attempt) Dir() string {
	return cmp.Or(a.manifest.Dir, filepath.Join(a.home, filesName))
}

// Done is closed once the attempt has ended: no process is left and all output is stored.
func (a *Attempt) Done() <-chan struct{} { return a.done }

// State returns where the attempt stands. Unlike [Attempt.Status] it reads no counters.
func (a *Attempt) State() State { return a.view.Get().state() }

// Changed returns a channel that is closed at the next change of state. Take it before [Attempt.Status].
func (a *Attempt) Changed() <-chan struct{} {
	_, changed := a.state.Watch()
	return changed
}

// Wait returns the final status.
func (a *Attempt) Wait(ctx context.Context) (Status, error) {
	if err := a.await(ctx, a.done); err != nil {
		return Status{}, err
	}
	return a.Status(), nil
}

// await waits for event, which must come no later than the attempt's end.
func (a *Attempt) await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-a.released:
		if a.view.Get().Exit == nil {
			return ErrClosed
		}
		return nil
	}
}

// Stop sends SIGTERM to the job's processes and, after grace, SIGKILL; a grace of 0 kills at once.
// It returns the final status. The stop goes ahead even if ctx ends first, and a later Stop can
// shorten the grace. Stopping an attempt that has ended is an [ErrTransition].
func (a *Attempt) Stop(ctx context.Context, grace time.Duration) (Status, error) {
	if state := a.view.Get().state(); state != Stopping {
		if err := state.CheckTransition(Stopping); err != nil {
			return a.Status(), fmt.Errorf("%v: %w", a.id, err)
		}
	}
	a.send(control.Command{Stop: &control.Stop{Cause: control.Cancelled, Grace: grace}})
	return a.Wait(ctx)
}

func (a *Attempt) send(command control.Command) {
	<-a.connected
	if a.conn != nil {
		a.conn.send(command)
	} else if command.Stop != nil && a.manifest.Cgroup != nil {
		if group, err := a.manifest.Cgroup.Open(); err == nil {
			defer group.Close()
			a.forced.CompareAndSwap(nil, command.Stop)
			_ = group.Kill() // the job's state shows whether it worked
		}
	}
}

// detach leaves the attempt to its shim.
func (a *Attempt) detach() {
	close(a.detached)
	<-a.connected
	if a.conn != nil {
		_ = a.conn.socket.Close()
	}
}

// publish shows what the shim has reported.
func (a *Attempt) publish(r record) {
	a.view.Set(r)
	if state := r.state(); state != a.state.Get() {
		a.state.Set(state)
	}
}

func (a *Attempt) publishTrace(summary trace.Summary) { a.journal.Set(summary) }

func (a *Attempt) finish(r record) {
	a.publish(r)
	a.journal.Set(r.Trace)
	close(a.done)
}
