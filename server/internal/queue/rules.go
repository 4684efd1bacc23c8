package queue

import (
	"errors"
	"time"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placement"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/pool"
	"github.com/jobd/jobd/server/internal/store"
)

// Rules say how much may be queued and may run.
type Rules struct {
	Pools map[string]PoolRules
	// Owner returns a user's terms. It may read the store, but only through the session that it is given.
	Owner func(s *store.Session, name string) (placement.Terms, error)
	// MaxQueued is how many jobs and members one user may have queued.
	MaxQueued int
	// HalfLife is how fast users' recent use fades.
	HalfLife time.Duration
}

// PoolRules are one pool's settings.
type PoolRules struct {
	placement.Limits
	Kind  pool.Kind
	Fleet placement.Fleet
}

// RulesOf puts a policy into the queue's terms.
func RulesOf(p *policy.Policy) Rules {
	rules := Rules{
		Pools:     map[string]PoolRules{},
		MaxQueued: int(p.Config.MaxUserQueued),
		HalfLife:  time.Duration(p.Config.ShareHalfLife),
	}
	for name, settings := range p.Config.Pools {
		rules.Pools[name] = poolRules(settings)
	}
	rules.Owner = func(s *store.Session, name string) (placement.Terms, error) {
		owner, err := p.FindIn(s, name)
		if errors.Is(err, policy.ErrDenied) {
			return placement.Terms{}, nil // the launch refuses their jobs
		}
		if err != nil {
			return placement.Terms{}, err
		}
		rights := placement.Rights{
			Share:           owner.Share(),
			PriorityCrosses: owner.PriorityCrosses(),
			TotalDisk:       owner.GetPolicy().GetTotalDiskBytes(),
		}
		return placement.Terms{Limits: OwnerLimits(owner), Rights: rights}, nil
	}
	return rules
}

func poolRules(settings config.Pool) PoolRules {
	rules := PoolRules{Kind: settings.Kind()}
	rules.Slots = *settings.Slots
	rules.Capacity = job.NewResources(settings.CPUs, int64(settings.Memory))
	if fleet := settings.Fleet; fleet != nil {
		rules.Fleet.MaxInstances = *fleet.MaxInstances
		rules.Fleet.MaxSlots = *fleet.MaxInstances * *fleet.Capacity
	}
	return rules
}

// OwnerLimits returns the limits on all of a user's running jobs together.
func OwnerLimits(owner policy.User) placement.Limits {
	entry := owner.GetPolicy()
	return placement.Limits{
		Slots:    int(entry.GetMaxRunning()),
		Capacity: job.NewResources(entry.GetTotalCpus(), entry.GetTotalMemoryBytes()),
	}
}
