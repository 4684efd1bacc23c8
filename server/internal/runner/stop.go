package runner

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/wake"
)

// errStopped is the cause with which a stop ends a step of the launch.
var errStopped = errors.New("was stopped while it waited for its image")

// stopRequest carries the wish to stop a job to its run, whichever step that is at.
type stopRequest struct {
	asked wake.Signal

	mu        sync.Mutex              // guards the rest
	grace     *time.Duration          // the shortest that has been asked for
	interrupt context.CancelCauseFunc // of the launch's current step
}

func (s *stopRequest) ask(grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.grace != nil && grace >= *s.grace {
		return
	}
	s.grace = &grace
	s.asked.Notify()
	if s.interrupt != nil {
		s.interrupt(errStopped)
	}
}

// interruptible returns a context that a stop ends too, with the cause [errStopped].
func (s *stopRequest) interruptible(parent context.Context) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(parent)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interrupt = cancel
	if s.grace != nil {
		cancel(errStopped)
	}
	return ctx, func() { cancel(nil) }
}

// send passes a stop that has been asked for to an attempt. It does not wait: the attempt's state shows what comes of it.
func (s *stopRequest) send(attempt Attempt) {
	s.mu.Lock()
	grace := *s.grace
	s.mu.Unlock()
	ended, end := context.WithCancel(context.Background())
	end()
	_, _ = attempt.Stop(ended, grace)
}
