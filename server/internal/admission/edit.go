package admission

import (
	"context"
	"slices"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

// Edit changes a queued job, under its owner's entry as that is now. find resolves the ids that the changes name.
func (s *Service) Edit(ctx context.Context, caller policy.User, j queue.Job, changes Changes, find Finder) (Receipt, error) {
	if err := queue.CheckEditable(j); err != nil {
		return Receipt{}, err
	}
	if len(changes.Fields()) == 0 {
		return Receipt{}, policy.Invalid("the edit changes nothing")
	}
	owner, err := s.config.Checker.Policy().FindOwner(j.Owner)
	if err != nil {
		return Receipt{}, err
	}
	if j.IsArray() {
		done, err := s.takeArrayTurn(ctx, owner.GetName())
		if err != nil {
			return Receipt{}, err
		}
		defer done()
	}
	if err := resolveIDs(changes, find); err != nil {
		return Receipt{}, err
	}
	return s.edit(caller, owner, j, changes)
}

func (s *Service) edit(caller, owner policy.User, j queue.Job, changes Changes) (receipt Receipt, err error) {
	checker := s.config.Checker
	stored, err := s.rootDetails(j)
	if err != nil {
		return receipt, err
	}
	spec := stored.Spec
	if j.IsArray() {
		spec.Members, err = s.config.Members.All(j, false)
		if err != nil {
			return receipt, err
		}
	}
	if err := checker.applyChanges(caller, owner, &spec, changes); err != nil {
		return receipt, err
	}
	// A call that is waiting to write to the job, or to run a command in it, was let in for the account that it had.
	if job.HereAccount(spec.Request) != j.Options.HereAs {
		return receipt, policy.Invalid("an edit cannot add or drop --here, or change its account; stop the job, and give jobc retry the flag")
	}
	find := s.finderOf(owner)
	dropRemoved(&spec, find)
	receipt.Warnings, err = checker.Complete(owner, &spec, find)
	if err != nil {
		return receipt, err
	}
	// A call that is waiting for the job's output, and a job that is waiting for its files, were let in while it was not private.
	if spec.Request.GetPrivate() && !j.Options.Private {
		return receipt, policy.Invalid("an edit cannot make a job private, as its first secret or a private job's files would; " +
			"stop the job, and give jobc retry the flag")
	}
	if err := checkDiskLimit(spec, j.InputBytes); err != nil {
		return receipt, err
	}

	edit := queue.Edit{Spec: spec, Revision: stored.Revision, Reschedule: changes.touches("delay", "start_at")}
	if changes.touches("hold") {
		edit.Hold = new(spec.Request.GetHold())
	}
	receipt.Request = spec.Request
	receipt.Job, err = s.config.Edits.Apply(j, edit)
	return receipt, err
}

// finderOf returns a finder for the whole ids in one of an owner's requests.
func (s *Service) finderOf(owner policy.User) Finder {
	return func(id string) (queue.Job, error) {
		return s.config.Checker.Jobs.Find(id, queue.Viewpoint{Reach: owner.Reach()})
	}
}

// resolveIDs gives some changes whole ids, so that a name or "last" means what it does to whoever typed it.
func resolveIDs(changes Changes, find Finder) error {
	for _, ids := range job.AwaitedLists(changes.Set) {
		for i, id := range ids {
			found, err := find(id)
			if err != nil {
				return err
			}
			ids[i] = found.ID
		}
	}
	return nil
}

// dropRemoved takes out of a queued job's request the jobs that it waited for, and that have been removed since.
// Each of those ended as it had to, or the job would not still be queued.
func dropRemoved(spec *job.Spec, find Finder) {
	spec.Request.After = slices.DeleteFunc(spec.Request.GetAfter(), find.isRemoved)
	spec.Request.AfterAny = slices.DeleteFunc(spec.Request.GetAfterAny(), find.isRemoved)
	spec.Request.AfterFailure = slices.DeleteFunc(spec.Request.GetAfterFailure(), find.isRemoved)
	spec.Request.AfterStart = slices.DeleteFunc(spec.Request.GetAfterStart(), find.isRemoved)
}
