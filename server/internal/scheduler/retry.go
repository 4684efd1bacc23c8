package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

// Retry stores a job like one that has ended, as its owner's entry now allows. Where the old one
// waited for a job that has been retried since, the new one waits for that retry.
func (s *Scheduler) Retry(ctx context.Context, old queue.Job, asked *jobv1.RetryJobRequest) (Receipt, error) {
	owner, err := s.config.Policy().Find(old.GetOwner(), true)
	if err := cmp.Or(err, owner.Require(policy.Start)); err != nil {
		return Receipt{}, err
	}
	if old.IsArray() {
		done, err := s.takeTurn(ctx, owner.GetName())
		if err != nil {
			return Receipt{}, err
		}
		defer done()
	}
	order, err := s.reorder(old, asked)
	if err != nil {
		return Receipt{}, err
	}
	find := func(id string) (queue.Job, error) { return s.Queue.Find(id, owner.Reach()) }
	request := order.Request
	request.After, err = s.followRetries(old, request, request.GetAfter(), true, find)
	if err == nil {
		request.AfterAny, err = s.followRetries(old, request, request.GetAfterAny(), false, find)
	}
	if err != nil {
		return Receipt{}, err
	}
	return s.place(owner, order, find, func(id string) error { return s.Depot.Share(ctx, old.GetId(), id) })
}

// followRetries returns the jobs that a retry waits for, in place of those in the old job's after or after_any.
// An id that is also in input_from stays, since it names a directory in $JOB_INPUTS.
func (s *Scheduler) followRetries(old queue.Job, request *jobv1.RunJobRequest, ids []string, mustSucceed bool, find Finder) ([]string, error) {
	neverRan := old.GetStatus().GetStartedAt() == nil && old.Attempt() == 1
	var followed []string
	for _, id := range ids {
		prior, err := find(id)
		removed := errors.Is(err, queue.ErrNotFound)
		switch {
		case removed && mustSucceed && neverRan:
			return nil, fmt.Errorf("%w was to run only if job %s succeeded, and that one has been removed", queue.ErrState, id)
		case removed:
			continue
		case err != nil:
			return nil, err
		case !hasFailed(prior) || slices.Contains(request.GetInputFrom(), id):
			followed = append(followed, id)
			continue
		}
		suppliers, err := s.Queue.Retries().Latest(prior)
		if err == nil && mustSucceed {
			err = checkSuppliers(suppliers)
		}
		if err != nil {
			return nil, err
		}
		for _, supplier := range suppliers.Jobs {
			if !supplier.State().Final() || supplier.GetStatus().GetSucceeded() {
				followed = append(followed, supplier.GetId())
			}
		}
	}
	return followed, nil
}

// reorder returns the order for a job like one that has ended.
func (s *Scheduler) reorder(old queue.Job, asked *jobv1.RetryJobRequest) (order queue.Order, err error) {
	switch {
	case !old.State().Final():
		return order, fmt.Errorf("%w has not ended", queue.ErrState)
	case asked.GetFailedOnly() && old.GetStatus().GetSucceeded():
		return order, fmt.Errorf("%w succeeded, so nothing of it failed", queue.ErrState)
	}
	whole := old
	if old.IsMember() {
		order.Members = []queue.Member{old.Member()}
		whole, err = s.Queue.Find(old.Root, "")
	} else if old.IsArray() {
		order.Members, err = s.Queue.Members(old, asked.GetFailedOnly())
	}
	if err == nil {
		err = s.Queue.Detail(&whole)
	}
	if err != nil {
		return order, err
	}
	if whole.Damage != nil {
		return order, fmt.Errorf("%w cannot be retried, since its record is damaged", queue.ErrState)
	}
	request := whole.GetRequest()
	request.Key = asked.GetKey()
	request.Delay, request.StartAt = nil, nil
	request.HoldOutput = false
	takesSome := len(order.Members) != int(whole.GetStatus().GetArray().GetSize())
	if takesSome {
		request.Array.Range = ""
	}
	order.Request = request
	order.RetryOf = old.GetId()
	order.Partial = takesSome || whole.IsPartial()
	order.Reserve = queue.NewAmount(old.GetReservedCpus(), old.GetReservedMemoryBytes())
	order.RestoredFrom = old.GetRestoredFrom()
	order.InputSources = whole.GetInputSources()
	order.Fingerprint = fingerprint(&jobv1.RetryJobRequest{Id: old.GetId(), FailedOnly: asked.GetFailedOnly()})
	return order, nil
}
