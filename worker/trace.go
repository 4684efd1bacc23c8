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
	// Path and Args belong to an exec. Each is cut to 256 bytes in all.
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
		if err := a.readTrace(ctx, options, yield); err != nil {
			yield(Event{}, err)
		}
	}
}

func (a *Attempt) readTrace(ctx context.Context, options TraceOptions, yield func(Event, error) bool) error {
	dir, err := a.openDir()
	if err != nil {
		return err
	}
	defer dir.Close()
	for changed := a.Changed(); a.manifest.Can.Images && a.State() == Created; changed = a.Changed() {
		if options.NoFollow {
			return nil
		}
		if err := a.await(ctx, changed); err != nil {
			return err
		}
	}
	reader := trace.NewReader(dir, options.After)
	defer reader.Close()
	for {
		_, changed := a.journal.Watch()
		last := options.NoFollow || a.view.Get().Exit != nil
		for summary := a.journal.Get(); ; {
			e, err := reader.Next(summary)
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return err
			}
			if a.manifest.Can.Images && isRuntimes(e, a.view.Get().StartedAt) {
				continue
			}
			if !yield(Event{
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
			}, nil) {
				return nil
			}
		}
		if last {
			return nil
		}
		if err := a.await(ctx, changed); err != nil {
			return err
		}
	}
}

// isRuntimes reports whether an event in a container's cgroup is not the job's: it came before that
// started, or is of the container's pid 1.
func isRuntimes(e trace.Event, startedAt int64) bool {
	return (e.Kind == trace.Exec || e.Kind == trace.Exit) && (e.PID == 1 || startedAt == 0 || e.Time.UnixNano() < startedAt)
}
