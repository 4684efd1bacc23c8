package placement

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/jobd/jobd/server/internal/job"
)

// simulation plays a queue through time. Unlike a forecast, it knows how long each job really runs.
type simulation struct {
	*future
	random *rand.Rand
	jobs   []*simulatedJob // by seq, from 1
	active []*simulatedJob // those that are running, by their end
	// check, if it is set, sees each snapshot with its decisions.
	check func(*Snapshot, []Decision)
}

type simulatedJob struct {
	Job
	lane                      LaneKey
	length                    time.Duration
	submitted, started, ended time.Time
	running                   Timed
}

func newSimulation(seed uint64, s *Snapshot) *simulation {
	return &simulation{future: newFuture(s), random: rand.New(rand.NewPCG(seed, 0))}
}

func eachSeed(t *testing.T, world func() *Snapshot, test func(t *testing.T, sim *simulation)) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, newSimulation(seed, world())) })
	}
}

func (sim *simulation) submit(owner string, j Job, length time.Duration) *simulatedJob {
	j.Seq = int64(len(sim.jobs) + 1)
	lane := sim.queue(owner, "", j)
	sim.jobs = append(sim.jobs, &simulatedJob{Job: j, lane: lane, length: length, submitted: sim.Now})
	return sim.jobs[len(sim.jobs)-1]
}

func (sim *simulation) queued(owner string) (count int) {
	for _, lane := range sim.Lanes {
		if lane.Key.Owner == owner {
			count += len(lane.Jobs)
		}
	}
	return count
}

func (sim *simulation) minutes(from, to int) time.Duration {
	return time.Duration(from*60+sim.random.IntN((to-from)*60+1)) * time.Second
}

// dispatch places jobs until none starts.
func (sim *simulation) dispatch() {
	for more := true; more; {
		decisions, missing := Place(&sim.Snapshot)
		if missing != nil {
			panic(missing)
		}
		if sim.check != nil {
			sim.check(&sim.Snapshot, decisions)
		}
		more = len(sim.begin(decisions)) >= maxForOthers
	}
}

func (sim *simulation) begin(decisions []Decision) []Decision {
	started := sim.apply(decisions)
	for _, d := range started {
		j := sim.jobs[d.Job.Seq-1]
		j.started, j.ended, j.running = sim.Now, sim.Now.Add(j.length), sim.runningJob(d)
		i, _ := slices.BinarySearchFunc(sim.active, j.ended, func(a *simulatedJob, t time.Time) int { return a.ended.Compare(t) })
		sim.active = slices.Insert(sim.active, i, j)
	}
	return started
}

// endUpTo ends the jobs whose time has come by some moment, and moves on to that.
func (sim *simulation) endUpTo(moment time.Time) {
	for len(sim.active) > 0 && !sim.active[0].ended.After(moment) {
		j := sim.active[0]
		sim.active, sim.Now = sim.active[1:], j.ended
		sim.count(j.running, -1)
		if i := slices.Index(sim.Timed, j.running); j.Timeout > 0 {
			sim.Timed = slices.Delete(sim.Timed, i, i+1)
		}
	}
	sim.Now = moment
}

// run passes some time, and dispatches at each job's end.
func (sim *simulation) run(length time.Duration) {
	until := sim.Now.Add(length)
	sim.dispatch()
	for len(sim.active) > 0 && !sim.active[0].ended.After(until) {
		sim.endUpTo(sim.active[0].ended)
		sim.dispatch()
	}
	sim.Now = until
}

// threeNodes is a small cluster with a limit of each kind.
func threeNodes() *Snapshot {
	s := world(node("a", 4, "g0", "g1"), node("b", 2, "g0"), node("c", 1))
	s.setPool(func(p *Pool) { p.Slots = 8 })
	s.Owners["bob"] = Owner{Scope: Scope{Limits: Limits{Slots: 2, Capacity: cpus(3).Resources}}}
	return s
}

func (sim *simulation) submitRandom(owners ...string) *simulatedJob {
	j := Job{Size: cpus(sim.random.Int64N(3)), Priority: sim.random.IntN(5) / 4}
	j.Size.GPUs = sim.random.IntN(5) / 4
	length := sim.minutes(1, 8)
	if sim.random.IntN(4) > 0 {
		j.Timeout = length + sim.minutes(0, 5)
	}
	return sim.submit(owners[sim.random.IntN(len(owners))], j, length)
}

func TestNoLimitIsEverPassed(t *testing.T) {
	eachSeed(t, threeNodes, func(t *testing.T, sim *simulation) {
		sim.check = func(s *Snapshot, _ []Decision) {
			for _, scope := range []Scope{s.Pools["p"].Scope, s.Owners["bob"].Scope, s.Hosts[0].Scope, s.Hosts[1].Scope, s.Hosts[2].Scope} {
				if scope.Slots > 0 && scope.Running > scope.Slots || !scope.Capacity.Holds(scope.Reserved) {
					t.Fatalf("%+v", scope)
				}
			}
			taken := map[string]int{}
			for _, j := range sim.active {
				taken[j.running.Host] += j.Size.GPUs
			}
			if taken["a"] > 2 || taken["b"] > 1 || taken["c"] > 0 {
				t.Fatalf("the GPUs that are taken: %v", taken)
			}
		}
		for range 100 {
			sim.submitRandom("ann", "bob", "cy")
			sim.submitRandom("ann", "bob", "cy")
			sim.run(time.Minute)
		}
	})
}

// The large job's owner has used the most, and the others never run out of small jobs.
func TestNobodyStarves(t *testing.T) {
	eachSeed(t, threeNodes, func(t *testing.T, sim *simulation) {
		sim.HalfLife = time.Hour
		for range 40 {
			sim.submitRandom("ann")
		}
		sim.run(3 * time.Hour)
		large := sim.submit("ann", Job{Size: job.Size{Resources: cpus(4).Resources, GPUs: 2}}, time.Minute)
		for sim.Now.Sub(large.submitted) < 4*time.Hour {
			for _, other := range []string{"bob", "cy", "dee", "eve"} {
				for sim.queued(other) < 3 {
					sim.submitRandom(other)
				}
			}
			sim.run(time.Minute)
			if !large.started.IsZero() {
				return
			}
		}
		t.Error("it never started")
	})
}

func TestANewcomerGetsTheNextFreeSlot(t *testing.T) {
	eachSeed(t, threeNodes, func(t *testing.T, sim *simulation) {
		for range 200 {
			sim.submit("ann", Job{Priority: 1000}, sim.minutes(1, 8))
		}
		sim.run(sim.minutes(1, 60))
		nextFree := sim.active[0].ended
		echo := sim.submit("cy", Job{}, time.Second)
		if sim.run(time.Hour); !echo.started.Equal(nextFree) {
			t.Errorf("it started %v after a slot was free", echo.started.Sub(nextFree))
		}
	})
}

func TestSharesConverge(t *testing.T) {
	shares := map[string]float64{"ann": 1, "bob": 2, "cy": 5}
	for name, size := range map[string]func(owner string) job.Size{
		"of slots": func(string) job.Size { return job.Size{} },
		"of CPUs":  func(owner string) job.Size { return cpus(map[string]int64{"ann": 2, "bob": 1, "cy": 4}[owner]) },
	} {
		t.Run(name, func(t *testing.T) {
			eachSeed(t, func() *Snapshot { return world(node("a", 8), node("b", 8)) }, func(t *testing.T, sim *simulation) {
				sim.HalfLife = time.Hour
				sim.setPool(func(p *Pool) { p.Slots = 32 })
				for owner, share := range shares {
					sim.Owners[owner] = Owner{Rights: Rights{Share: share}}
				}
				for range 48 {
					for _, owner := range []string{"ann", "bob", "cy"} {
						for sim.queued(owner) < 32 {
							// Each user's jobs have a length of their own, which must not matter.
							sim.submit(owner, Job{Size: size(owner)}, sim.minutes(10, 15*len(owner)))
						}
					}
					sim.run(15 * time.Minute)
				}
				used, total := map[string]float64{}, 0.0
				for _, j := range sim.jobs {
					if !j.started.IsZero() {
						use := j.length.Hours() * max(1, j.Size.Resources.CPUs())
						used[j.lane.Owner] += use
						total += use
					}
				}
				for owner, share := range shares {
					if got, want := used[owner]/total, share/8; got < want-0.07 || got > want+0.07 {
						t.Errorf("%s had %.3f of the use, want %.3f", owner, got, want)
					}
				}
			})
		})
	}
}

// Once the first job in line has been told when its room will be there, nothing that starts may make that later.
func TestBackfillNeverDelaysTheJobThatItPasses(t *testing.T) {
	passed := 0
	eachSeed(t, func() *Snapshot { return world(node("a", 8), node("b", 4)) }, func(t *testing.T, sim *simulation) {
		sim.Owners["root"] = Owner{Rights: Rights{PriorityCrosses: true}}
		submitSmall := func() {
			length := sim.minutes(1, 40)
			j := Job{Size: cpus(1 + sim.random.Int64N(3)), Timeout: length + sim.minutes(0, 1)}
			sim.submit([]string{"root", "bob", "cy"}[sim.random.IntN(3)], j, length)
		}
		for range 10 {
			for range 8 {
				submitSmall()
			}
			sim.run(time.Minute)
			large := sim.submit("root", Job{Size: cpus(8), Priority: 1, Timeout: time.Minute}, time.Minute)
			var told time.Time
			sim.check = func(_ *Snapshot, decisions []Decision) {
				if decisions[0].Job.Seq != large.Seq || decisions[0].Reason == Starts {
					return
				}
				if at := decisions[0].RoomAt; at.IsZero() || !told.IsZero() && at.After(told) {
					t.Fatalf("it was told %v, and then %v", told, at)
				}
				told = decisions[0].RoomAt
				passed += len(slices.DeleteFunc(slices.Clone(decisions), func(d Decision) bool { return d.Reason != Starts || d.Host != "a" }))
			}
			for large.started.IsZero() {
				submitSmall()
				sim.run(2 * time.Minute)
			}
			sim.check = nil
			if !told.IsZero() && large.started.After(told) {
				t.Fatalf("it started %v late", large.started.Sub(told))
			}
		}
	})
	if passed < 100 {
		t.Errorf("only %d jobs were backfilled, so this tested little", passed)
	}
}

func TestNoSlotIdlesWhileAJobCouldUseIt(t *testing.T) {
	eachSeed(t, threeNodes, func(t *testing.T, sim *simulation) {
		sim.setPool(func(p *Pool) { p.Slots = 4 })
		for range 100 {
			sim.submitRandom("ann", "cy", "dee")
			sim.run(time.Minute)
			needsOnlyASlot := func(lane Lane) bool { return lane.Key.Class == ReservesNothing && len(lane.Jobs) > 0 }
			if !sim.Pools["p"].Full() && slices.ContainsFunc(sim.Lanes, needsOnlyASlot) {
				t.Fatalf("%d are running, and these wait: %+v", sim.Pools["p"].Running, sim.Lanes)
			}
		}
	})
}

func TestAForecastComesTrueIfJobsRunToTheirTimeouts(t *testing.T) {
	eachSeed(t, threeNodes, func(t *testing.T, sim *simulation) {
		for range 30 {
			length := sim.minutes(1, 30)
			j := Job{Size: cpus(1 + sim.random.Int64N(3)), Timeout: length}
			sim.submit([]string{"ann", "bob", "cy"}[sim.random.IntN(3)], j, length)
		}
		sim.run(time.Minute)
		forecasts := map[*simulatedJob]Forecast{}
		places := map[int]bool{}
		for _, j := range sim.jobs {
			if j.started.IsZero() {
				forecasts[j], _ = Predict(&sim.Snapshot, j.lane, j.Seq)
				places[forecasts[j].Place] = true
			}
		}
		if len(forecasts) < 20 || len(places) != len(forecasts) || !places[1] || !places[len(places)] {
			t.Errorf("%d jobs have the places %v", len(forecasts), places)
		}
		sim.run(24 * time.Hour)
		for j, forecast := range forecasts {
			if !j.started.Equal(forecast.Start) {
				t.Errorf("job %d started at %v, and not at %v", j.Seq, j.started, forecast.Start)
			}
		}
	})
}

// The queue reads only what placement asks for, which must give the same starts as reading everything.
func TestReadingOnDemandChangesNoStart(t *testing.T) {
	starts := func(decisions []Decision) string {
		return fmt.Sprint(slices.DeleteFunc(slices.Clone(decisions), func(d Decision) bool { return d.Reason != Starts }))
	}
	eachSeed(t, threeNodes, func(t *testing.T, sim *simulation) {
		sim.check = func(whole *Snapshot, want []Decision) {
			if got := placeOnDemand(whole); starts(got) != starts(want) {
				t.Fatalf("got %v, want %v", starts(got), starts(want))
			}
		}
		for i := range 25 {
			sim.Node = sim.Hosts[i%3].Name
			sim.submitRandom("ann", "bob", "cy")
			sim.submitRandom("ann", "bob", "cy")
			sim.run(time.Minute)
		}
	})
}

// placeOnDemand gives Place one job, and one step of the hosts, at a time.
func placeOnDemand(whole *Snapshot) []Decision {
	part := *whole
	part.Hosts, part.AllHosts, part.Lanes, part.Histories, part.Timed = nil, false, nil, nil, nil
	for _, lane := range whole.Lanes {
		part.Lanes = append(part.Lanes, Lane{Key: lane.Key, Complete: len(lane.Jobs) == 0})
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
		if missing.Histories {
			part.Histories = whole.Histories
		}
		if missing.Timed {
			part.Timed = whole.Timed
		}
		switch own := whole.Node[0] - 'a'; {
		case missing.Hosts && part.Hosts == nil:
			part.Hosts = whole.Hosts[own : own+1]
		case missing.Hosts:
			part.Hosts, part.AllHosts = whole.Hosts, true
		}
	}
}

func TestASnapshotIsLeftAsItWas(t *testing.T) {
	fill := func(sim *simulation) *simulatedJob {
		for range 30 {
			sim.submitRandom("ann", "bob", "cy")
			sim.run(10 * time.Second)
		}
		sim.endUpTo(sim.active[0].ended)
		return sim.submitRandom("dee")
	}
	for seed := range uint64(12) {
		sim, twin := newSimulation(seed, threeNodes()), newSimulation(seed, threeNodes())
		last := cmp.Or(fill(sim), fill(twin))
		decisions, _ := Place(&sim.Snapshot)
		forecast, _ := Predict(&sim.Snapshot, last.lane, last.Seq)
		if len(decisions) == 0 || forecast.Place == 0 || !reflect.DeepEqual(sim.Snapshot, twin.Snapshot) {
			t.Errorf("after %d decisions and %v it is %+v", len(decisions), forecast, sim.Snapshot)
		}
	}
}
