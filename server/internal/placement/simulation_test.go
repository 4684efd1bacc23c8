package placement

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jobd/jobd/server/internal/job"
)

// simulation runs jobs on three nodes, which take turns to decide. Small jobs keep coming faster than they can run.
type simulation struct {
	random  *rand.Rand
	waiting []Decision // only Job and Lane are set
	running []Decision
	seq     int64
}

var simulatedHosts = []Host{node("a", 4, "g0", "g1"), node("b", 2, "g0"), node("c", 1)}

func (sim *simulation) submit(owner string, size job.Size, priority int) {
	sim.seq++
	sim.waiting = append(sim.waiting, Decision{
		Job:  Job{Seq: sim.seq, Priority: priority, Size: size},
		Lane: LaneKey{Owner: owner, Pool: "p", Class: ClassOf(size)},
	})
}

func (sim *simulation) submitRandom(priority int) {
	size := cpus(sim.random.Int64N(3))
	size.GPUs = sim.random.IntN(5) / 4
	sim.submit([]string{"ann", "bob", "cy"}[sim.random.IntN(3)], size, priority)
}

// snapshot is complete.
func (sim *simulation) snapshot(self string) *Snapshot {
	s := world(slices.Clone(simulatedHosts)...)
	s.Node = self
	s.setPool(func(p *Pool) { p.Slots = 8 })
	s.Owners["bob"] = Scope{Limits: Limits{Slots: 2, Capacity: cpus(3).Resources}}
	count := func(scope *Scope, d Decision) {
		scope.Running++
		scope.Reserved = scope.Reserved.Plus(d.Job.Size.Resources)
	}
	for _, d := range sim.running {
		owner := s.Owners[d.Lane.Owner]
		count(&owner, d)
		s.Owners[d.Lane.Owner] = owner
		s.setPool(func(p *Pool) { count(&p.Scope, d) })
		h := &s.Hosts[d.Host[0]-'a']
		count(&h.Scope, d)
		h.FreeGPUs = slices.DeleteFunc(slices.Clone(h.FreeGPUs), func(name string) bool { return slices.Contains(d.GPUs, name) })
	}
	for _, d := range sim.waiting {
		i := slices.IndexFunc(s.Lanes, func(lane Lane) bool { return lane.Key == d.Lane })
		if i < 0 {
			i = len(s.Lanes)
			s.Lanes = append(s.Lanes, Lane{Key: d.Lane, Complete: true})
		}
		s.Lanes[i].Jobs = append(s.Lanes[i].Jobs, d.Job)
		slices.SortFunc(s.Lanes[i].Jobs, compareJobs)
	}
	return s
}

// step ends some jobs, and has each node claim its own share. It calls check with each snapshot and its decisions.
func (sim *simulation) step(check func(*Snapshot, []Decision)) {
	sim.running = slices.DeleteFunc(sim.running, func(Decision) bool { return sim.random.IntN(4) == 0 })
	for _, h := range simulatedHosts {
		s := sim.snapshot(h.Name)
		decisions, _ := Place(s)
		check(s, decisions)
		for _, d := range decisions {
			if d.Reason == Starts && d.Host == h.Name {
				sim.running = append(sim.running, d)
				sim.waiting = slices.DeleteFunc(sim.waiting, func(w Decision) bool { return w.Job == d.Job })
			}
		}
	}
}

func eachSeed(t *testing.T, test func(t *testing.T, sim *simulation)) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, &simulation{random: rand.New(rand.NewPCG(seed, 0))}) })
	}
}

func TestNoLimitIsEverPassed(t *testing.T) {
	eachSeed(t, func(t *testing.T, sim *simulation) {
		for range 100 {
			sim.submitRandom(sim.random.IntN(3))
			sim.submitRandom(0)
			sim.step(func(s *Snapshot, _ []Decision) {
				scopes := []Scope{s.Pools["p"].Scope, s.Owners["bob"], s.Hosts[0].Scope, s.Hosts[1].Scope, s.Hosts[2].Scope}
				for _, scope := range scopes {
					if scope.Slots > 0 && scope.Running > scope.Slots || !scope.Capacity.Holds(scope.Reserved) {
						t.Fatalf("%+v", scope)
					}
				}
			})
			given := map[string]bool{}
			for _, d := range sim.running {
				if len(d.GPUs) != d.Job.Size.GPUs || len(d.GPUs) > 0 && given[d.Host+d.GPUs[0]] {
					t.Fatalf("%+v has the wrong GPUs", d)
				}
				given[d.Host+strings.Join(d.GPUs, "")] = true
			}
		}
	})
}

func TestAJobThatNeedsAWholeNodeIsNotStarved(t *testing.T) {
	eachSeed(t, func(t *testing.T, sim *simulation) {
		const largeSeq = 21
		for range largeSeq - 1 {
			sim.submitRandom(0)
		}
		sim.submit("ann", job.Size{Resources: cpus(4).Resources, GPUs: 2}, 0)
		for range 300 {
			for range 3 {
				sim.submitRandom(0)
			}
			sim.step(func(*Snapshot, []Decision) {})
			if slices.ContainsFunc(sim.running, func(d Decision) bool { return d.Job.Seq == largeSeq }) {
				return
			}
		}
		t.Error("it never started")
	})
}

// The queue reads only what placement asks for, which must give the same starts as reading everything.
func TestReadingOnDemandChangesNoStart(t *testing.T) {
	starts := func(decisions []Decision) string {
		return fmt.Sprint(slices.DeleteFunc(slices.Clone(decisions), func(d Decision) bool { return d.Reason != Starts }))
	}
	eachSeed(t, func(t *testing.T, sim *simulation) {
		for range 50 {
			sim.submitRandom(sim.random.IntN(3))
			sim.submitRandom(0)
			sim.step(func(whole *Snapshot, want []Decision) {
				if got := placeOnDemand(whole); starts(got) != starts(want) {
					t.Fatalf("got %v, want %v", starts(got), starts(want))
				}
			})
		}
	})
}

// placeOnDemand gives Place one job, and one step of the hosts, at a time.
func placeOnDemand(whole *Snapshot) []Decision {
	part := *whole
	part.Hosts = nil
	part.AllHosts = false
	part.Lanes = nil
	for _, lane := range whole.Lanes {
		part.Lanes = append(part.Lanes, Lane{Key: lane.Key})
	}
	for {
		decisions, missing := Place(&part)
		if missing == nil {
			return decisions
		}
		for _, more := range missing.Lanes {
			lane, all := &part.Lanes[more.Lane], whole.Lanes[more.Lane].Jobs
			lane.Jobs = all[:len(lane.Jobs)+1]
			lane.Complete = len(lane.Jobs) == len(all)
		}
		switch own := whole.Node[0] - 'a'; {
		case missing.Hosts && part.Hosts == nil:
			part.Hosts = whole.Hosts[own : own+1]
		case missing.Hosts:
			part.Hosts = whole.Hosts
			part.AllHosts = true
		}
	}
}

func TestPlaceLeavesItsSnapshotAsItWas(t *testing.T) {
	eachSeed(t, func(t *testing.T, sim *simulation) {
		for range 20 {
			sim.submitRandom(0)
		}
		s := sim.snapshot("a")
		if decisions, _ := Place(s); len(decisions) == 0 || !reflect.DeepEqual(s, sim.snapshot("a")) {
			t.Errorf("after %d decisions it is %+v", len(decisions), s)
		}
	})
}
