package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

// Retry stores a job like one that has ended. Where the old job waited for one that has been retried since, the new
// job waits for that retry. callersFind resolves the ids that the request's changes name.
func (s *Service) Retry(
	ctx context.Context, caller policy.User, old queue.Job, asked *jobv1.RetryJobRequest, callersFind Finder,
) (Receipt, error) {
	checker := s.config.Checker
	owner, err := checker.Policy().FindOwner(old.Owner)
	if err != nil {
		return Receipt{}, err
	}
	if old.IsArray() {
		done, err := s.takeArrayTurn(ctx, owner.GetName())
		if err != nil {
			return Receipt{}, err
		}
		defer done()
	}
	spec, err := s.copySpec(old, asked.GetKey(), asked.GetFailedOnly())
	if err != nil {
		return Receipt{}, err
	}
	spec.RetryOf = old.ID
	spec.Fingerprint = fingerprint(&jobv1.RetryJobRequest{
		Id:         old.ID,
		FailedOnly: asked.GetFailedOnly(),
		Changes:    job.WithoutCaptured(asked.GetChanges()),
		Unset:      asked.GetUnset(),
	})
	changes := Changes{Set: asked.GetChanges(), Unset: asked.GetUnset()}
	if err := s.changeRetry(caller, owner, &spec, changes, callersFind); err != nil {
		return Receipt{}, err
	}
	find := s.finderOf(owner)
	follower := retryFollower{old: old, request: spec.Request, find: find, retries: checker.Jobs.Retries()}
	if err := follower.update(); err != nil {
		return Receipt{}, err
	}
	return s.store(ctx, owner, spec, find, func(id string) error { return s.config.Storage.Inputs.Share(ctx, old.ID, id) })
}

// changeRetry makes the changes that a retry is asked for with.
func (s *Service) changeRetry(caller, owner policy.User, spec *job.Spec, changes Changes, find Finder) error {
	if len(changes.Fields()) == 0 {
		return nil
	}
	if spec.RestoredFrom != "" {
		return fmt.Errorf("%w goes on from a checkpoint, so its retry must stay as it was", queue.ErrState)
	}
	if err := resolveIDs(changes, find); err != nil {
		return err
	}
	return s.config.Checker.applyChanges(caller, owner, spec, changes)
}

// Restore stores a job that goes on from another's checkpoint.
func (s *Service) Restore(ctx context.Context, saved queue.Job, key string) (Receipt, error) {
	checker := s.config.Checker
	owner, err := checker.Policy().FindOwner(saved.Owner)
	if err != nil {
		return Receipt{}, err
	}
	if saved.Status.GetReason() != job.Checkpointed {
		return Receipt{}, fmt.Errorf("%w has no checkpoint to restore; jobc checkpoint makes one of a running job", queue.ErrState)
	}
	spec, err := s.copySpec(saved, key, false)
	if err != nil {
		return Receipt{}, err
	}
	spec.RestoredFrom = saved.ID
	spec.Fingerprint = fingerprint(&jobv1.RestoreJobRequest{Id: saved.ID, Key: key})

	// All that the job waited for has ended, and its inputs are among the files that the checkpoint brings.
	request := spec.Request
	request.After = nil
	request.AfterFailure = nil
	request.AfterStart = nil
	request.AfterAny = slices.Clone(request.GetInputFrom())
	request.Upload = ""
	request.Runtime = saved.Status.GetRuntime()
	request.Pull = false

	find := func(id string) (queue.Job, error) {
		input, err := s.finderOf(owner)(id)
		if errors.Is(err, queue.ErrNotFound) {
			return input, fmt.Errorf("%w read the files of job %s, which has been removed", queue.ErrState, id)
		}
		return input, err
	}
	return s.store(ctx, owner, spec, find, nil)
}

// copySpec returns the spec for a job like one that has ended. The copy of a member is an array with that one member.
func (s *Service) copySpec(old queue.Job, key string, failedOnly bool) (job.Spec, error) {
	if !old.Ended() {
		return job.Spec{}, fmt.Errorf("%w has not ended", queue.ErrState)
	}
	if failedOnly && old.Status.GetSucceeded() {
		return job.Spec{}, fmt.Errorf("%w succeeded, so nothing of it failed", queue.ErrState)
	}
	whole, err := s.rootDetails(old)
	if err != nil {
		return job.Spec{}, err
	}
	spec := job.Spec{
		Request:      whole.Spec.Request,
		Reserve:      whole.Spec.Reserve,
		InputSources: whole.Spec.InputSources,
		RestoredFrom: whole.RestoredFrom,
		Partial:      whole.Partial,
	}
	spec.Request.Key = key
	spec.Request.Delay = nil
	spec.Request.StartAt = nil
	spec.Request.HoldOutput = false
	spec.Request.Hold = false

	switch {
	case old.IsMember():
		spec.Members = []job.Member{*old.Member}
	case old.IsArray():
		spec.Members, err = s.config.Members.All(old, failedOnly)
		if err != nil {
			return job.Spec{}, err
		}
	}
	if len(spec.Members) != int(whole.Status.GetArray().GetSize()) {
		spec.Partial = true
		spec.Request.Array.Range = ""
	}
	return spec, nil
}

// rootDetails returns the details of a job, or of a member's array.
func (s *Service) rootDetails(j queue.Job) (queue.Details, error) {
	jobs := s.config.Checker.Jobs
	root, err := jobs.Get(j.Root)
	if err != nil {
		return queue.Details{}, err
	}
	details, err := jobs.Details(root)
	if err == nil && details.Damage != nil {
		return details, fmt.Errorf("%w cannot be retried or edited, since its record is damaged", queue.ErrState)
	}
	return details, err
}

// retryFollower points a retry's after and after_any at the retries of the jobs that have failed.
type retryFollower struct {
	old     queue.Job
	request *jobv1.RunJobRequest
	find    Finder
	retries queue.Retries
}

func (f retryFollower) update() (err error) {
	f.request.After, err = f.followAll(f.request.GetAfter(), true)
	if err != nil {
		return err
	}
	f.request.AfterAny, err = f.followAll(f.request.GetAfterAny(), false)
	if err != nil {
		return err
	}
	f.request.AfterStart = slices.DeleteFunc(f.request.GetAfterStart(), f.find.isRemoved)
	if f.old.Status.GetStartedAt() != nil { // so those that had to fail did
		f.request.AfterFailure = slices.DeleteFunc(f.request.GetAfterFailure(), f.find.isRemoved)
	}
	return nil
}

func (f retryFollower) followAll(ids []string, mustSucceed bool) ([]string, error) {
	var followed []string
	for _, id := range ids {
		replacements, err := f.follow(id, mustSucceed)
		if err != nil {
			return nil, err
		}
		followed = append(followed, replacements...)
	}
	return followed, nil
}

// follow returns the ids that the retry waits for in place of one.
func (f retryFollower) follow(id string, mustSucceed bool) ([]string, error) {
	dependency, err := f.find(id)
	removed := errors.Is(err, queue.ErrNotFound)
	neverRan := f.old.Status.GetStartedAt() == nil && f.old.Attempt() == 1
	switch {
	case removed && mustSucceed && neverRan:
		return nil, fmt.Errorf("%w was to run only if job %s succeeded, and that one has been removed", queue.ErrState, id)
	case removed:
		return nil, nil
	case err != nil:
		return nil, err
	case !hasFailed(dependency):
		return []string{id}, nil
	case slices.Contains(f.request.GetInputFrom(), id):
		return []string{id}, nil // it names a directory in $JOB_INPUTS, so [dependencies.addInput] follows it
	}

	suppliers, err := f.retries.Latest(dependency)
	if err == nil && mustSucceed {
		err = checkSuppliers(suppliers)
	}
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, supplier := range suppliers.Jobs {
		if !supplier.Ended() || supplier.Status.GetSucceeded() {
			ids = append(ids, supplier.ID)
		}
	}
	return ids, nil
}
