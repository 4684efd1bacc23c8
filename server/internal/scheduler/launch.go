package scheduler

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/depot"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

func attemptID(job queue.Job, number int32) worker.ID {
	return worker.ID{Job: job.GetId(), Attempt: int(number)}
}

// runtimeFailure is the error from a runtime that was thought to work.
type runtimeFailure struct{ error }

func (f runtimeFailure) Unwrap() error { return f.error }

func isRuntimeFailure(err error) bool { return errors.As(err, new(runtimeFailure)) }

func isAny(err error, kinds ...error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// isBusyPeer reports whether another node refused a copy of files only for the calls that it has open.
func isBusyPeer(err error) bool {
	return connect.CodeOf(err) == connect.CodeResourceExhausted && !strings.Contains(err.Error(), files.ErrLimit.Error())
}

// heed passes on an error of the worker's. If that is a runtime's, the next choice of one knows of it.
func (s *Scheduler) heed(err error) error {
	if down, ok := errors.AsType[*worker.UnavailableError](err); ok {
		s.config.Policy().Runtimes.Recheck(down.Runtime)
		return runtimeFailure{err}
	}
	return err
}

// isRefusal reports whether a launch failed on something that the config decides.
func isRefusal(err error) bool {
	return isAny(err, policy.ErrDenied, policy.ErrInvalid, worker.ErrNotAllowed, worker.ErrInvalid, worker.ErrUnsupported)
}

// configUnsettled reports whether the config has just changed, so that it must not end a job that it had accepted.
func (s *Scheduler) configUnsettled(job queue.Job) bool {
	return s.config.Policy().Unsettled(job.GetCreatedAt().AsTime())
}

func (s *Scheduler) postponeRefused(job queue.Job, refusal string) {
	s.persist(job, func() error { return s.Queue.Postpone(job, policy.DescribeUnsettled(refusal), policy.UnsettledDelay) })
}

// launch returns a job's new attempt, or else stores why there is none.
func (s *Scheduler) launch(r *run) *worker.Attempt {
	crash.Point("claimed")
	job := r.job
	attempt, err := s.start(r)
	if isRuntimeFailure(err) { // a fallback may run it
		attempt, err = s.start(r)
	}
	status := worker.Status{State: worker.Failed, Reason: worker.StartFailed, EndedAt: time.Now()}
	switch {
	case err == nil:
		crash.Point("launched")
		s.echo(attempt, worker.OutputOptions{})
		return attempt
	case errors.Is(err, errStopped):
		status.State, status.Reason, status.Message = worker.Stopped, worker.Cancelled, err.Error()
	case errors.Is(err, errInterrupted):
		s.persist(job, func() error { return s.Queue.Postpone(job, "", 0) })
		return nil
	case isAny(err, store.ErrUnavailable, archive.ErrUnavailable, cluster.ErrUnreachable, files.ErrDiskFull), isBusyPeer(err):
		s.persist(job, func() error { return s.Queue.Postpone(job, err.Error(), retryDelay) })
		return nil
	case isImageError(err), isAny(err, cluster.ErrRemoved, depot.ErrLost, depot.ErrNoArchive, files.ErrNoFile, files.ErrLimit, files.ErrInvalid), errors.As(err, new(*connect.Error)), errors.As(err, new(unreached)):
		status.Message = err.Error()
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		s.persist(job, func() error { return s.Queue.Postpone(job, store.ErrFull.Error(), retryDelay) })
		return nil
	case isRefusal(err) && s.configUnsettled(job):
		s.postponeRefused(job, err.Error())
		return nil
	case errors.Is(err, policy.ErrDenied), errors.Is(err, worker.ErrNotAllowed):
		status.Message, status.StartFailure = err.Error(), worker.ProgramNotAllowed
	case errors.Is(err, worker.ErrInvalid), errors.Is(err, worker.ErrUnsupported), errors.Is(err, policy.ErrInvalid):
		status.Message = err.Error()
	default:
		s.config.Logger.Error("cannot launch a job", "job", job.GetId(), "error", err)
		status.Message = "the server could not launch it; the server's log says why"
	}
	s.record(job, status, nil)
	return nil
}

// start goes by the owner's entry as it is now, which may be long after the job was submitted.
func (s *Scheduler) start(r *run) (*worker.Attempt, error) {
	job := r.job
	job.Job = proto.CloneOf(job.Job) // so that the whole request is not held while it runs
	if err := s.Queue.Detail(&job); err != nil {
		return nil, err
	} else if job.Damage != nil {
		s.config.Logger.Error("cannot read a job's record", "job", job.GetId(), "error", job.Damage)
		return nil, invalid("its record in the database is damaged")
	}
	request := job.GetRequest()
	spec, err := s.specify(job)
	if err == nil && (spec.Runtime.Capabilities().Remote || job.GetStatus().GetInstance() != "") {
		err = s.reach(r, &spec)
	} else if err == nil && request.GetImage() != "" && r.lease == nil {
		var fetched bool
		if fetched, err = s.leaseImage(r, job); fetched && err == nil { // that may have taken long
			spec, err = s.specify(job)
		}
	}
	if err != nil {
		return nil, err
	}
	if r.lease != nil {
		if *spec.Image = r.lease.Image; request.GetNoEntrypoint() {
			spec.Image.Entrypoint = nil
		}
	}
	if err := s.prepare(r, job, &spec); err != nil {
		return nil, err
	}
	crash.Point("prepared")
	runtime := spec.Runtime.Name()
	if s.config.Metrics.Launched(runtime, request.GetRuntime()); runtime != request.GetRuntime() {
		s.config.Audit.Record(job.GetOwner(), "fallback", "job", job.GetId(), "runtime", runtime, "reason", spec.Note)
	}
	r.handed = time.Now()
	attempt, err := s.config.Worker.Start(spec)
	if err = s.heed(err); isRuntimeFailure(err) {
		s.config.Metrics.LaunchFailed(runtime)
	}
	return attempt, err
}

// prepare gives a spec its files, which may be on other nodes, and last its lease.
func (s *Scheduler) prepare(r *run, job queue.Job, spec *worker.Spec) (err error) {
	ctx := context.Background()
	if s.member != nil {
		var done func()
		ctx, done = r.interruptible(cluster.For(s.drained, cluster.Caller{Name: job.GetOwner(), Own: true}))
		defer done()
	}
	makeDir := func(inputs string) (err error) {
		spec.Dir, err = s.config.Files.Prepare(job.GetId(), inputs)
		return err
	}
	for _, id := range job.GetRequest().GetInputFrom() {
		if err == nil {
			spec.Inputs[id], err = s.offerInput(ctx, job, id)
		}
	}
	if err == nil && job.GetRequest().GetUpload() != "" {
		err = s.Depot.Inputs(ctx, job, makeDir)
	} else if err == nil {
		err = makeDir("")
	}
	if err == nil || ctx.Err() != nil {
		spec.Lease, err = s.awaitLease(ctx, r)
	}
	return err
}

// specify returns what of a job's spec takes neither its image's content nor any file.
func (s *Scheduler) specify(job queue.Job) (spec worker.Spec, _ error) {
	p, request := s.config.Policy(), job.GetRequest()
	owner, err := p.Find(job.GetOwner(), true)
	if err := cmp.Or(err, owner.Require(policy.Start)); err != nil {
		return spec, err
	}
	choice, err := p.Surround(owner, request, job.GetRestoredFrom() != "")
	if err != nil {
		return spec, err
	} else if choice.Runtime == nil {
		return spec, invalid("its pool has just become external")
	}
	spec = newSpec(request, choice)
	if spec.ID = attemptID(job, job.Attempt()); job.IsMember() {
		spec.Vars = memberVars(job.GetIndex(), job.GetItem())
	}
	if job.GetRestoredFrom() != "" {
		saved, err := s.Queue.Find(job.GetRestoredFrom(), "")
		if err != nil {
			return spec, err
		}
		if spec.Restore = attemptID(saved, saved.Attempt()); saved.GetStatus().GetFallback() != "" {
			spec.Note = policy.RestoredThere
		}
	}
	confine(p, owner, &spec)
	if spec.Devices, err = p.Runtimes.Devices(request.GetDevices()); err == nil {
		spec.GPUs, err = p.Runtimes.Devices(job.GetStatus().GetGpus())
	}
	return spec, err
}

// resume is launch for a job that an earlier jobd had claimed.
func (s *Scheduler) resume(r *run) *worker.Attempt {
	job := r.job
	id := attemptID(job, job.Attempt())
	attempt, err := s.config.Worker.Attempt(id)
	neverRan := errors.Is(err, worker.ErrNotFound)
	if err == nil {
		status := attempt.Status()
		neverRan = status.Reason == worker.Lost && status.StartedAt.IsZero()
	}
	// The worker's files prove that only if the machine has stayed up, since they are not synced.
	if neverRan && job.BootID == s.Queue.BootID && job.State() == worker.Created {
		if err = s.config.Worker.Remove(id); err == nil {
			s.persist(job, func() error { return s.Queue.Postpone(job, "", 0) })
			return nil
		}
	}
	if err != nil {
		message := "it was running when the backup was made that this server was restored from, so how it ended is not known"
		if !job.RanAtBackup() {
			message = "its files are missing or unreadable, so how it ended is not known"
			s.config.Logger.Error("cannot find a job that was running", "job", job.GetId(), "error", err)
		}
		s.record(job, worker.Status{State: worker.Failed, Reason: worker.Lost, EndedAt: time.Now(), Message: message}, nil)
		return nil
	}
	s.config.Logger.Info("adopted a job", "job", job.GetId())
	s.echo(attempt, worker.OutputOptions{TailBytes: new(int64(0))})
	return attempt
}
