// Package far is what the remote runtimes have in common. Their heavy half runs in jobd-remote, a child of
// the attempt's shim, so a restart of the worker does not touch the link.
package far

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/notify"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Job is what to run, with the shim's ends of its streams.
type Job struct {
	control.RemoteJob
	// In is to be closed if the job will read no more. Out and Err block while a reader holds the output.
	In       io.ReadCloser
	Out, Err io.Writer
}

// Session is one attempt on another machine. Each call mends a broken link for as long as the job's
// LostAfter allows; see [Patience].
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

// Opener returns a session that has yet to connect.
type Opener func(Job) (Session, error)

type server struct {
	reports *json.Encoder
	begin   chan struct{}
	stop    notify.Value[control.RemoteOrder]
	// stopped ends at the first stop, and orphaned when the shim is gone.
	stopped, orphaned context.Context //nolint:containedctx // the process's lifetime
}

// Serve runs the job that this process was started for, to its end.
func Serve(openers map[string]Opener) error {
	sandbox.IgnoreSignals()
	file := func(fd uintptr) *os.File { return os.NewFile(fd, "pipe") }
	job := Job{In: file(control.RemoteStdin), Out: file(control.RemoteStdout), Err: file(control.RemoteStderr)}
	orders := json.NewDecoder(file(control.RemoteOrders))
	if err := orders.Decode(&job.RemoteJob); err != nil {
		return fmt.Errorf("it is started by jobd, and is not for running by hand: %w", err)
	}
	s := &server{reports: json.NewEncoder(file(control.RemoteReports)), begin: make(chan struct{})}
	s.hear(orders)
	var session Session
	err := errors.New("jobd and jobd-remote are of different releases; restart jobd to finish the upgrade")
	open := openers[job.Runtime]
	if open != nil && job.Version == control.Version {
		session, err = open(job)
	}
	exit := control.Exit{StartError: control.NewStartError(err)}
	if err == nil {
		exit = s.run(session, job)
		session.Close()
	}
	return s.reports.Encode(control.RemoteReport{Exit: &exit})
}

func (s *server) hear(orders *json.Decoder) {
	var stop, orphan context.CancelFunc
	s.orphaned, orphan = context.WithCancel(context.Background())
	s.stopped, stop = context.WithCancel(s.orphaned)
	go func() {
		defer orphan()
		defer stop()
		for order := control.RemoteOrder(0); orders.Decode(&order) == nil; {
			if order == control.Begin {
				close(s.begin)
			} else {
				s.stop.Update(func(latest *control.RemoteOrder) { *latest = max(*latest, order) })
				stop()
			}
		}
	}()
}

// report has no result, since the shim's end shows in the orders.
func (s *server) report(r control.RemoteReport) {
	_ = s.reports.Encode(r) //nolint:errchkjson // see above
}

func (s *server) run(session Session, job Job) control.Exit {
	err := session.Prepare(s.stopped)
	if s.stopped.Err() != nil {
		return control.Exit{}
	}
	if err != nil {
		return control.Exit{StartError: control.NewStartError(err)}
	}
	s.report(control.RemoteReport{Ready: true})
	select {
	case <-s.begin:
	case <-s.orphaned.Done():
		return control.Exit{}
	}
	err = session.Start(s.orphaned)
	if refusal, ok := errors.AsType[*control.StartError](err); ok {
		refusal.Message = brief(refusal)
		return control.Exit{StartError: refusal}
	}
	s.report(control.RemoteReport{Started: true})
	var exit control.Exit
	if err == nil {
		exit, err = s.wait(session)
	}
	if err != nil {
		return control.Exit{Lost: true, Vanished: brief(err)}
	}
	if err := fetch(s.orphaned, session, job); err != nil {
		exit.Unfetched = brief(err)
		exit.FilesRefused = !errors.Is(err, errOutOfReach) && s.orphaned.Err() == nil && session.Intact(s.orphaned)
	}
	return exit
}

func (s *server) wait(session Session) (control.Exit, error) {
	var signalling sync.WaitGroup
	defer signalling.Wait()
	ctx, cancel := context.WithCancelCause(s.orphaned)
	defer cancel(nil)
	signalling.Go(func() {
		for ctx.Err() == nil {
			order, changed := s.stop.Watch()
			if order != 0 {
				err := session.Signal(ctx, order == control.Kill)
				if err != nil && order == control.Kill {
					cancel(fmt.Errorf("it could not be killed: %w", err))
				}
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	})
	exit, err := session.Wait(ctx, sync.OnceFunc(func() { s.report(control.RemoteReport{Ended: true}) }))
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return exit, err
}

func fetch(ctx context.Context, session Session, job Job) error {
	sink, err := OpenSink(job.RemoteJob)
	if err != nil {
		return err
	}
	defer sink.Close()
	return session.Fetch(ctx, sink)
}

// brief bounds what may be the other machine's words, to fit the exit record.
func brief(err error) string { return fmt.Sprintf("%.600s", err) }
