package runner

import (
	"errors"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

// Offers hands the jobs of external pools to their consumers. It stands in for the launch of such a job.
type Offers struct {
	Consumers *queue.Consumers
	Jobs      *queue.Jobs
	// Policy returns the one in force.
	Policy func() *policy.Policy
}

// Next is [queue.Consumers.Offer]. It passes over the jobs that would not be launched on a node either, and ends them.
func (o *Offers) Next(pool string, lease time.Duration) (*queue.Job, error) {
	for {
		j, err := o.Consumers.Offer(pool, lease)
		if j == nil || err != nil {
			return nil, err
		}
		passed, err := o.check(*j)
		if err != nil {
			return nil, err
		}
		if passed {
			return j, nil
		}
	}
}

// check reports whether a job may be shown. If not, it has taken the job off offer.
func (o *Offers) check(j queue.Job) (passed bool, _ error) {
	details, err := o.Jobs.Details(j)
	if err != nil {
		return false, err
	}
	if details.Damage != nil {
		return false, o.Consumers.Refuse(j, jobv1.StartFailure_START_FAILURE_UNSPECIFIED, store.DamagedRecord)
	}
	p := o.Policy()
	_, err = p.FindOwner(j.Owner)
	switch {
	case !errors.Is(err, policy.ErrDenied):
		return err == nil, err
	case p.InGrace(j.CreatedAt):
		return false, o.Consumers.Withhold(j, policy.DescribeGrace(err.Error()), policy.GraceRetryDelay)
	}
	return false, o.Consumers.Refuse(j, job.NotAllowed, err.Error())
}
