package scheduler

import (
	"errors"
	"fmt"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/provider"
	"github.com/jobd/jobd/worker"
)

func (s *Scheduler) newFleets() *fleet.Fleets {
	return fleet.New(fleet.Config{
		Queue: s.Queue, Logger: s.config.Logger, Settings: func() *config.Config { return s.config.Policy().Config },
		Leased: func() bool {
			if s.member == nil {
				return true
			}
			deadline, _ := s.member.Deadline()
			return worker.LeaseLeft(deadline) > 0
		},
	})
}

// confine is [policy.User.Confine] for a spec in any runtime. A user's totals are of this host's cgroups.
func confine(p *policy.Policy, owner policy.User, spec *worker.Spec) {
	if owner.Confine(spec); spec.Runtime.Capabilities().Remote {
		spec.Group, spec.RunAs = worker.Group{}, p.Account(owner)
	}
}

// accountOf returns the Unix account that owns what is fetched from a user's remote jobs.
func (s *Scheduler) accountOf(user string) (string, error) {
	p := s.config.Policy()
	owner, err := p.Find(user, true)
	if err != nil && !errors.Is(err, policy.ErrDenied) { // a user who has gone has the default account
		return "", err
	}
	return p.Account(owner), nil
}

// reach gives the spec of a remote job the runtime for its machine.
func (s *Scheduler) reach(r *run, spec *worker.Spec) (err error) {
	name, instance := r.job.GetRequest().GetPool(), r.job.GetStatus().GetInstance()
	pool := s.config.Policy().Config.Pools[name]
	ctx, done := r.interruptible(s.drained)
	defer done()
	switch {
	case pool.Remote == nil || (pool.Fleet != nil) != (instance != ""): // the pool has changed since the claim
		return errInterrupted
	case instance != "":
		if spec.Runtime, err = s.Fleets.Reach(ctx, name, instance); err != nil {
			return errInterrupted
		}
		return nil
	}
	machine, err := runtimes.Reach(ctx, pool, provider.ConnectInfo{}, "")
	if spec.Runtime = machine.Runtime; ctx.Err() != nil {
		return errInterrupted
	} else if err != nil {
		return fmt.Errorf("the pool %s cannot run jobs: %w", name, unreached{err})
	}
	return nil
}

// unreached is an error whose text is fit for a job's owner.
type unreached struct{ error }
