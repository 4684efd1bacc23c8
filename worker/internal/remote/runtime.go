// Package remote is the body of jobd-remote, and what its runtimes have in common. That program is a child of the
// attempt's shim, so a restart of the worker does not touch the link to the other machine.
package remote

import (
	"context"
	"errors"
	"io"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/target"
)

// Runtime is one way to reach other machines.
type Runtime struct {
	// Open returns a session that has yet to connect.
	Open func(Job) (Session, error)
	// Answer asks a machine one question, with no second try.
	Answer func(context.Context, target.Query) ([]byte, error)
}

var errOtherRelease = errors.New("jobd and jobd-remote are of different releases; restart jobd to finish the upgrade")

// findRuntime returns the runtime that a message of some version names.
func findRuntime(runtimes map[string]Runtime, name string, version int) (Runtime, error) {
	runtime, ok := runtimes[name]
	if !ok || version != control.Version {
		return Runtime{}, errOtherRelease
	}
	return runtime, nil
}

// Job is what to run, with the shim's ends of its streams.
type Job struct {
	control.RemoteJob
	// In is to be closed if the job will read no more. Out and Err block while a reader holds the output.
	In       io.ReadCloser
	Out, Err io.Writer
}

// Session is one attempt on another machine. Each call mends a broken link for as long as the job's
// LostAfter allows; see [Retrier].
type Session interface {
	// Prepare connects, checks the machine, and sends the job's files. Nothing of the job's runs.
	Prepare(context.Context) error
	// Start runs the job at most once. Its error is a [*control.StartError] if that is known not to have happened.
	Start(context.Context) error
	// Signal may come beside Wait, and after the job's end.
	Signal(ctx context.Context, kill bool) error
	// Wait copies the streams, and returns once no process is left and all output is copied. It calls ended
	// as soon as the main process is known to have, even while Out blocks. After an error the job is lost.
	Wait(ctx context.Context, ended func()) (control.Exit, error)
	// Fetch copies the job's directory back.
	Fetch(context.Context, *Sink) error
	// Intact reports whether the machine answers, and still holds the job's directory.
	Intact(context.Context) bool
	// Close kills and removes what is left there, if it can be reached. It comes last, whatever failed.
	Close()
}
