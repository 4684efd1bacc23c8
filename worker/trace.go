package worker

import (
	"context"
	"errors"
	"io"
	"iter"
	"syscall"
	"time"

	"github.com/jobd/jobd/worker/internal/trace"
)

// EventKind is what an [Event] tells. Kinds may be added.
type EventKind string

// The kinds.
const (
	EventExec        = EventKind(trace.Exec)
	EventExit        = EventKind(trace.Exit)
	EventOOMKill     = EventKind(trace.OOMKill)
	EventDropped     = EventKind(trace.Dropped)     // Dropped events are missing here
	EventInterrupted = EventKind(trace.Interrupted) // nothing was tracing for a while before this
)

// Event is something that one of a job's processes did, or a gap in the record of that.
type Event struct {
	Kind     EventKind
	Sequence int64     // from 1; dropped events, and a runtime's own, use up their numbers
	Time     time.Time // zero for EventDropped
	// Age is how long before that the process was forked.
	Age time.Duration
	// PID and ParentPID are those that the job sees.
	PID, ParentPID int
	Command        string // the kernel's name for the process
	// Path and Args belong to an exec. Each is cut to 256 bytes in all. An attempt with [Spec.Secrets] has no Args.
	Path string
	Args []string
	// ExitCode and Signal belong to an exit.
	ExitCode int
	Signal   syscall.Signal
	Dropped  int64
}

// TraceOptions selects events. The zero value is all of them, to the job's end.
type TraceOptions struct {
	After    int64 // skip the events up to this sequence number
	NoFollow bool  // end at what has been recorded so far
}

// Trace yields the attempt's events. There are none unless [Host.Tracing] was nil when it ran, and
// its runtime has [Capabilities.Tracing].
func (a *Attempt) Trace(ctx context.Context, options TraceOptions) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		follower := traceFollower{attempt: a, options: options, yield: yield}
		err := follower.run(ctx)
		if err != nil && !errors.Is(err, errCallerDone) {
			yield(Event{}, err)
		}
	}
}

var errCallerDone = errors.New("the caller wants no more events")

// traceFollower yields one attempt's events to one caller.
type traceFollower struct {
	attempt *Attempt
	options TraceOptions
	yield   func(Event, error) bool
}

// run yields an attempt's events as they are recorded, until it has ended.
func (f traceFollower) run(ctx context.Context) error {
	a := f.attempt
	dir, err := a.openDir()
	if err != nil {
		return err
	}
	defer dir.Close()

	// Until a container's job has started, its events cannot be told from the runtime's.
	for a.manifest.Can.Images {
		changed := a.Changed()
		if a.State() != Created {
			break
		}
		if f.options.NoFollow {
			return nil
		}
		if err := a.await(ctx, changed); err != nil {
			return err
		}
	}

	reader := trace.NewReader(dir, f.options.After)
	defer reader.Close()
	for {
		_, changed := a.journal.Watch()
		last := f.options.NoFollow || hasEnded(a)
		if err := f.yieldRecorded(reader); err != nil {
			return err
		}
		if last {
			return nil
		}
		if err := a.await(ctx, changed); err != nil {
			return err
		}
	}
}

// yieldRecorded yields the events that the journal has by now.
func (f traceFollower) yieldRecorded(reader *trace.Reader) error {
	a := f.attempt
	summary := a.journal.Get()
	for {
		e, err := reader.Next(summary)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if a.manifest.Can.Images && isRuntimeEvent(e, a.view.Get().StartedAt) {
			continue
		}
		if !f.yield(newEvent(e), nil) {
			return errCallerDone
		}
	}
}

func newEvent(e trace.Event) Event {
	return Event{
		Kind:      EventKind(e.Kind),
		Sequence:  e.Sequence,
		Time:      e.Time,
		Age:       e.Age,
		PID:       e.PID,
		ParentPID: e.Parent,
		Command:   e.Command,
		Path:      e.Path,
		Args:      e.Args,
		ExitCode:  e.ExitCode,
		Signal:    syscall.Signal(e.Signal),
		Dropped:   e.Dropped,
	}
}

// isRuntimeEvent reports whether an event in a container's cgroup is the runtime's and not the job's: it came before
// the job started, or it is of the container's pid 1.
func isRuntimeEvent(e trace.Event, startedAt int64) bool {
	if e.Kind != trace.Exec && e.Kind != trace.Exit {
		return false
	}
	beforeStart := startedAt == 0 || e.Time.UnixNano() < startedAt
	return beforeStart || e.PID == 1
}
