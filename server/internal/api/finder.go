package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runner"
)

// finder turns an id that a caller has given into a job. It settles whose jobs a call reaches.
type finder struct {
	jobs   *queue.Jobs
	policy func() *policy.Policy
}

// anyones returns the job that an id means among all users' jobs. It is for a caller who may not see them all, so it
// takes an ambiguous id for a missing one, and so names no candidates.
func (f finder) anyones(id string) (queue.Job, error) {
	j, err := f.jobs.Find(id, queue.Viewpoint{})
	if errors.Is(err, queue.ErrAmbiguous) {
		return j, fmt.Errorf("%w: %.60q", queue.ErrNotFound, id)
	}
	return j, err
}

// visible returns a job that the caller may see. One that is out of their reach is missing.
func (f finder) visible(ctx context.Context, id string) (queue.Job, error) {
	if strings.TrimSpace(id) == "" {
		return queue.Job{}, invalid("no job is named: give its number, its id, its name, or last")
	}
	c := callerOf(ctx)
	j, err := f.jobs.Find(id, queue.Viewpoint{Caller: c.GetName(), Reach: c.Reach()})
	if !errors.Is(err, queue.ErrNotFound) {
		return j, err
	}
	if others, err := f.anyones(id); err == nil {
		c.auditDenial("the job is another user's", "job", others.ID)
	}
	return j, err
}

// forCaller returns visible as the function by which admission resolves the ids in a request.
func (f finder) forCaller(ctx context.Context) admission.Finder {
	return func(id string) (queue.Job, error) { return f.visible(ctx, id) }
}

// owned is visible for a call that acts with the rights of the job's owner. action completes "only its owner may".
func (f finder) owned(ctx context.Context, id, action string) (queue.Job, error) {
	c := callerOf(ctx)
	j, err := f.visible(ctx, id)
	if err != nil {
		return j, err
	}
	if j.Owner != c.GetName() && !c.IsAdmin() {
		return j, errorf(connect.CodePermissionDenied, "only a job's owner or an admin may %s", action)
	}
	return j, c.CheckActsAs(j.Options.HereAs)
}

// readable is visible for a call that reads a job's output, trace or files.
func (f finder) readable(ctx context.Context, id string) (queue.Job, error) {
	j, err := f.visible(ctx, id)
	if err != nil || !j.Options.Private {
		return j, err
	}
	return j, callerOf(ctx).CheckReadsPrivate(j.Owner)
}

// consumes reports whether a pool is an external one that the caller consumes.
func (f finder) consumes(ctx context.Context, pool string) bool {
	return f.policy().Config.Pools[pool].Kind().HasConsumers() && callerOf(ctx).Consumes(pool)
}

// consumed returns a job of a pool that the caller consumes, whoever owns it.
func (f finder) consumed(ctx context.Context, id string) (queue.Job, error) {
	j, err := f.anyones(id)
	if err != nil || f.consumes(ctx, j.Pool) {
		return j, err
	}
	if _, err := f.visible(ctx, id); err != nil {
		return queue.Job{}, err
	}
	return queue.Job{}, errorf(connect.CodePermissionDenied, "job %s is not in an external pool that you consume", j.ID)
}

// readableOrConsumed is for a job's inputs, which its consumers may read too, unless it is private.
func (f finder) readableOrConsumed(ctx context.Context, id string) (queue.Job, error) {
	j, err := f.anyones(id)
	if err == nil && f.consumes(ctx, j.Pool) && !j.Options.Private {
		return j, nil
	}
	return f.readable(ctx, id)
}

// viewer turns a job into what a caller is shown of it.
type viewer struct {
	jobs    *queue.Jobs
	monitor *runner.Monitor
}

// show returns a job as the caller may see it, with its usage so far.
func (v viewer) show(ctx context.Context, details queue.Details) *jobv1.Job {
	v.monitor.Refresh(details.Job)
	message := details.Proto()
	callerOf(ctx).Redact(message)
	return message
}

// addCaptured gives a job that is being shown the variables that it has captured, if those are the caller's own.
// Not even an admin is shown another's: nobody chose them for the job, and they hold all of a shell's secrets.
func addCaptured(ctx context.Context, shown *jobv1.Job, details queue.Details) {
	c := callerOf(ctx)
	if c.GetName() == details.Owner && c.CheckActsAs(details.Options.HereAs) == nil {
		shown.Request.Here = details.Spec.Request.GetHere()
	}
}

// load is show for a job whose details have yet to be read.
func (v viewer) load(ctx context.Context, j queue.Job) (*jobv1.Job, error) {
	details, err := v.jobs.Details(j)
	if err != nil {
		return nil, err
	}
	return v.show(ctx, details), nil
}
