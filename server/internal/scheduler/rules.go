package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// rules puts the policy in force into the queue's terms.
func (s *Scheduler) rules() queue.Rules {
	p := s.config.Policy()
	rules := queue.Rules{
		Host: queue.NewAmount(p.Capacity.CPUs, p.Capacity.MemoryBytes), GPUs: p.Runtimes.GPUs(), Labels: p.Config.NodeLabels(), Pools: map[string]queue.PoolRules{},
		MaxQueued: int(p.Config.MaxUserQueued), Closed: s.draining(),
		User: func(session *store.Session, name string) (queue.UserRules, error) {
			owner, err := p.FindIn(session, name, true)
			if errors.Is(err, policy.ErrDenied) { // the launch refuses them
				err = nil
			}
			return userRules(owner), err
		},
	}
	for name, pool := range p.Config.Pools {
		rules.Pools[name] = poolRules(pool)
	}
	return rules
}

func poolRules(pool config.Pool) queue.PoolRules {
	rules := queue.PoolRules{Slots: *pool.Slots, Room: queue.NewAmount(pool.CPUs, int64(pool.Memory)), External: pool.External()}
	if fleet := pool.Fleet; fleet != nil {
		rules.Fleet = true
		rules.MaxInstances = *fleet.MaxInstances
		rules.FleetSlots = *fleet.MaxInstances * *fleet.Capacity
	}
	return rules
}

func userRules(u policy.User) queue.UserRules {
	p := u.GetPolicy()
	return queue.UserRules{MaxRunning: int(p.GetMaxRunning()), Room: queue.NewAmount(p.GetTotalCpus(), p.GetTotalMemoryBytes())}
}

// fit refuses an order that could never start, and settles how many of its members run at once.
func (s *Scheduler) fit(owner policy.User, order *queue.Order) error {
	rules, name := s.rules(), order.Request.GetPool()
	pool, parallel, misfit := rules.Pools[name], len(order.Members), ""
	remote := s.config.Policy().Config.Pools[name].Remote != nil
	if pool.External || remote { // nothing of this host's is used
		order.Reserve = queue.Amount{}
	}
	if !pool.External {
		cpus, why, err := s.Queue.Fit(*order)
		if misfit, parallel = why, int(math.Ceil(cmp.Or(pool.Room.CPUs(), cpus, rules.Host.CPUs()))); err != nil {
			return err
		} else if remote {
			parallel = pool.Slots
		}
	}
	if array := order.Request.GetArray(); array != nil {
		array.Parallel = cmp.Or(array.GetParallel(), int32(max(1, parallel)))
	}
	if s.member != nil {
		rules.Host = queue.Amount{} // misfit speaks for the nodes
	} else if gpus := int(order.Request.GetGpus()); gpus > len(rules.GPUs) {
		return fmt.Errorf("%w: it asks for %s, and the host has %d; the server's --gpus says which devices count", ErrNeverFits, queue.DescribeGPUs(gpus), len(rules.GPUs))
	}
	for _, scope := range []struct {
		name string
		room queue.Amount
	}{{"the host has", rules.Host}, {"the pool " + name + " has", pool.Room}, {"all your jobs together may have", userRules(owner).Room}} {
		if !scope.room.Holds(order.Reserve) {
			return fmt.Errorf("%w: it asks for %v, and %s %v", ErrNeverFits, order.Reserve, scope.name, scope.room)
		}
	}
	if misfit != "" {
		return fmt.Errorf("%w: %s", ErrNeverFits, misfit)
	}
	return nil
}

// check refuses an order that the worker would refuse, at any of its members.
func (s *Scheduler) check(owner policy.User, order *queue.Order) error {
	err := s.checkOnce(owner, order)
	if isRuntimeFailure(err) { // a fallback may take it
		return s.checkOnce(owner, order)
	}
	return err
}

func (s *Scheduler) checkOnce(owner policy.User, order *queue.Order) error {
	request, p := order.Request, s.config.Policy().ForAdmission()
	choice, err := p.Surround(owner, request, order.RestoredFrom != "")
	if err != nil {
		return err
	}
	spec := newSpec(request, choice)
	external := p.Config.Pools[request.GetPool()].External()
	if len(order.Members) > 0 {
		order.Template, err = compileTemplate(order, external)
		if err != nil {
			return err
		}
		largest, err := largestMember(order.Template, order.Members)
		if err != nil {
			return err
		}
		spec.Args = order.Template.Fill(largest.Index, largest.Value())
		spec.Vars = memberVars(largest.Index, largest.Item)
	}
	if external { // this host does not run it, and it need name no program
		return p.CheckSpec(worker.Spec{Program: cmp.Or(spec.Program, "-"), Args: spec.Args, Env: spec.Env, Vars: spec.Vars, WorkDir: spec.WorkDir})
	}
	for _, id := range request.GetInputFrom() {
		spec.Inputs[id] = s.config.Files.Dir(id)
	}
	if s.member == nil {
		if spec.Devices, err = p.Runtimes.Devices(request.GetDevices()); err != nil {
			return err
		}
	}
	if order.Needs = queue.NeedsOf(request, nil); choice.Capabilities().Remote {
		order.Needs = queue.NeedsOf(&jobv1.RunJobRequest{Require: request.GetRequire()}, nil)
	} else if request.GetRuntime() != worker.Process().Name() {
		order.Needs = queue.NeedsOf(request, append([]string{request.GetRuntime()}, choice.Others...))
	}
	confine(p, owner, &spec)
	return s.heed(p.CheckSpec(spec))
}
