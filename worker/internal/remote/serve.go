package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/notify"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// server runs one job under the shim's orders.
type server struct {
	reports *json.Encoder
	begin   chan struct{}                     // closed once the job may start
	stop    notify.Value[control.RemoteOrder] // the strongest stop so far
	// stopped ends at the first stop, and orphaned when the shim is gone.
	stopped, orphaned context.Context //nolint:containedctx // the process's lifetime
}

// Serve runs the job that this process was started for, to its end.
func Serve(runtimes map[string]Runtime) error {
	sandbox.IgnoreSignals()
	file := func(fd uintptr) *os.File { return os.NewFile(fd, "pipe") }
	job := Job{In: file(control.RemoteStdin), Out: file(control.RemoteStdout), Err: file(control.RemoteStderr)}
	orders := json.NewDecoder(file(control.RemoteOrders))
	if err := orders.Decode(&job.RemoteJob); err != nil {
		return fmt.Errorf("it is started by jobd, and is not for running by hand: %w", err)
	}
	s := &server{reports: json.NewEncoder(file(control.RemoteReports)), begin: make(chan struct{})}
	s.readOrders(orders)
	exit := s.openAndRun(runtimes, job)
	return s.reports.Encode(control.RemoteReport{Exit: &exit})
}

func (s *server) openAndRun(runtimes map[string]Runtime, job Job) control.Exit {
	runtime, err := findRuntime(runtimes, job.Runtime, job.Version)
	if err != nil {
		return control.Exit{StartError: control.NewStartError(err)}
	}
	session, err := runtime.Open(job)
	if err != nil {
		return control.Exit{StartError: control.NewStartError(err)}
	}
	defer session.Close()
	return s.run(session, job)
}

// readOrders acts on the shim's orders, in the background, until the shim is gone.
func (s *server) readOrders(orders *json.Decoder) {
	var stop, orphan context.CancelFunc
	s.orphaned, orphan = context.WithCancel(context.Background())
	s.stopped, stop = context.WithCancel(s.orphaned)
	go func() {
		defer orphan()
		defer stop()
		var order control.RemoteOrder
		for orders.Decode(&order) == nil {
			if order == control.Begin {
				close(s.begin)
				continue
			}
			s.stop.Update(func(strongest *control.RemoteOrder) { *strongest = max(*strongest, order) })
			stop()
		}
	}()
}

// report returns no error, since the end of the shim shows as the end of its orders.
func (s *server) report(r control.RemoteReport) {
	_ = s.reports.Encode(r) //nolint:errchkjson // see above
}

// run takes a session through its steps, and returns how the job ended.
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

// wait returns once the job has ended, and passes on each stop meanwhile.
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

// brief cuts an error short to fit the exit record. Its text may be the other machine's.
func brief(err error) string { return fmt.Sprintf("%.600s", err) }
