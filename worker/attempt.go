package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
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
	id       ID
	home     string // the attempt's own directory, which holds its record and log
	manifest manifest

	view    notify.Value[record]        // updated at each report from the shim
	state   notify.Value[State]         // updated only when the state changes
	journal notify.Value[trace.Summary] // updated at each trace event, and at the end

	done     chan struct{} // closed once view has an exit
	released chan struct{} // closed once the worker has let go: after the end, or at Close

	shim          *shimLink
	stdin         *stdinWriter
	sampler       *sampler
	checkpointing chan struct{} // holds a value during a checkpoint
	diskBytes     atomic.Int64  // as last measured while it runs
	touched       atomic.Bool   // since its files were last measured
}

func newAttempt(id ID, home string, m manifest) *Attempt {
	a := &Attempt{
		id:            id,
		home:          home,
		manifest:      m,
		done:          make(chan struct{}),
		released:      make(chan struct{}),
		shim:          newShimLink(m.Cgroup),
		checkpointing: make(chan struct{}, 1),
	}
	a.stdin = newStdinWriter(a)
	a.sampler = &sampler{cgroup: m.Cgroup, path: filepath.Join(home, samplesName), view: &a.view}
	a.state.Set(Created)
	return a
}

// endedAttempt returns an attempt for reading, from the record that it left.
func endedAttempt(id ID, home string, final record) *Attempt {
	m := final.Manifest
	m.Cgroup = nil // it has been removed
	a := newAttempt(id, home, m)
	a.shim.setReady()
	a.finish(final)
	close(a.released)
	return a
}

// ID returns the attempt's name.
func (a *Attempt) ID() ID { return a.id }

// Group returns the name of the attempt's [Group].
func (a *Attempt) Group() string { return a.manifest.Group }

// Dir returns the path on the host of the directory that the job knows as JOB_DIR. The job
// controls what is in it.
func (a *Attempt) Dir() string { return a.manifest.jobDir(a.home) }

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

// Stop sends SIGTERM, or its [Image.StopSignal], to the job's processes and, after grace, SIGKILL; a grace of 0 kills at once.
// It returns the final status. The stop goes ahead even if ctx ends first, and a later Stop can
// shorten the grace. Stopping an attempt that has ended is an [ErrTransition].
func (a *Attempt) Stop(ctx context.Context, grace time.Duration) (Status, error) {
	if state := a.State(); state != Stopping {
		if err := state.CheckTransition(Stopping); err != nil {
			return a.Status(), fmt.Errorf("%v: %w", a.id, err)
		}
	}
	a.shim.send(control.Command{Stop: &control.Stop{Cause: control.Cancelled, Grace: grace}})
	return a.Wait(ctx)
}

// await waits for an event, or for the attempt's end. It returns [ErrClosed] if the worker closes first.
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

// publish shows the attempt's readers what the shim has reported.
func (a *Attempt) publish(r record) {
	a.view.Set(r)
	if state := r.state(); state != a.state.Get() {
		a.state.Set(state)
	}
}

// finish publishes the final record.
func (a *Attempt) finish(final record) {
	a.publish(final)
	a.journal.Set(final.Trace)
	close(a.done)
}

// openDir opens the attempt's own directory. It returns [ErrNotFound] once the attempt has been removed.
func (a *Attempt) openDir() (*os.Root, error) {
	dir, err := os.OpenRoot(a.home)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w: %v", ErrNotFound, a.id)
	}
	return dir, err
}
