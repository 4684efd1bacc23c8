package admission

import (
	"errors"
	"fmt"
	"testing"

	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/queue/queuetest"
	"github.com/jobd/jobd/worker"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is admission over a real queue, in which nothing runs a claimed job.
type rig struct {
	*queuetest.Server
	*Service
	t *testing.T
}

func newRig(t *testing.T, configText string) *rig {
	s := queuetest.New(t, configText, nil)
	s.Join()
	storage := artifacts.NewLocalStorage(artifacts.Config{Files: s.Files, Queue: s.Queue})
	checker := &Checker{Policy: s.Policy, Jobs: s.Queue.Jobs, Pools: s.Queue.Pools, Files: s.Files}
	service := New(Config{Checker: checker, Intake: s.Queue.Intake, Edits: s.Queue.Edits, Members: s.Queue.Members, Storage: storage, Logger: s.Logger})
	return &rig{Server: s, Service: service, t: t}
}

// try submits a request in protobuf's text format, for a user.
func (r *rig) try(user, text string) (Receipt, error) {
	find := func(id string) (queue.Job, error) { return r.Queue.Jobs.Find(id, queue.Viewpoint{Caller: user}) }
	return r.Service.Submit(r.t.Context(), r.User(user), queuetest.Request(r.t, text), find)
}

// submit runs true for the admin, and returns the id.
func (r *rig) submit(format string, args ...any) string {
	return must(r.try("admin", `program: "true" `+fmt.Sprintf(format, args...))).ID
}

func (r *rig) spec(id string) job.Spec { return must(r.Queue.Jobs.Details(r.Get(id))).Spec }

// verdict gives the kind of an error, with its text.
func verdict(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, policy.ErrDenied):
		return "denied: " + err.Error()
	case errors.Is(err, policy.ErrInvalid), errors.Is(err, worker.ErrInvalid):
		return "invalid: " + err.Error()
	case errors.Is(err, worker.ErrUnsupported):
		return "unsupported: " + err.Error()
	}
	return err.Error()
}
