package placement

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/jobd/jobd/server/internal/job"
)

const (
	monthUsers = 200
	monthNodes = 100
	nodeCPUs   = 16
	// monthLoad is the work that is submitted, as a part of what the nodes could do.
	monthLoad = 0.95
	// heavyUsers submit half of it, in sweeps.
	heavyUsers = 10
	month      = 30 * 24 * time.Hour
)

// BenchmarkMonth runs the same month of jobs through Place, and through a plain first-in, first-out queue.
// Both dispatch once a minute.
func BenchmarkMonth(b *testing.B) {
	for _, policy := range []struct {
		name     string
		dispatch func(*simulation) func()
	}{{"fair", func(sim *simulation) func() { return sim.dispatch }}, {"fifo", firstInFirstOut}} {
		b.Run(policy.name, func(b *testing.B) {
			for b.Loop() {
				var hosts []Host
				for i := range monthNodes {
					hosts = append(hosts, node(fmt.Sprintf("n%03d", i), nodeCPUs))
				}
				sim := newSimulation(1, world(hosts...))
				sim.setPool(func(p *Pool) { p.Slots = monthNodes * nodeCPUs })
				simulateMonth(sim, policy.dispatch(sim))
				reportMonth(b, sim)
			}
		})
	}
}

func simulateMonth(sim *simulation, dispatch func()) {
	var heavyBudget, lightBudget float64 // CPU-hours
	for end := sim.Now.Add(month); sim.Now.Before(end); sim.endUpTo(sim.Now.Add(time.Minute)) {
		const perMinute = monthLoad * monthNodes * nodeCPUs / 60.0
		for heavyBudget += perMinute / 2; heavyBudget > 0; {
			heavyBudget -= sim.submitBatch(sim.random.IntN(heavyUsers), 50+sim.random.IntN(450))
		}
		for lightBudget += perMinute / 2; lightBudget > 0; {
			lightBudget -= sim.submitBatch(heavyUsers+sim.random.IntN(monthUsers-heavyUsers), 1+sim.random.IntN(3))
		}
		dispatch()
		sim.Lanes = slices.DeleteFunc(sim.Lanes, func(lane Lane) bool { return len(lane.Jobs) == 0 })
	}
}

// submitBatch submits like jobs of 5 minutes to 12 hours, with timeouts of up to three times that. It returns their CPU-hours.
func (sim *simulation) submitBatch(user, count int) (work float64) {
	size := cpus([]int64{1, 1, 1, 1, 2, 2, 4, 4, 8, 16}[sim.random.IntN(10)])
	typical := 5 * math.Pow(144, sim.random.Float64()) * float64(time.Minute)
	timeout := time.Duration(typical * (1 + 2*sim.random.Float64()))
	for range count {
		length := time.Duration(typical * (0.5 + sim.random.Float64()/2))
		sim.submit(fmt.Sprint(user), Job{Size: size, Timeout: timeout}, length)
		work += length.Hours() * size.Resources.CPUs()
	}
	return work
}

// firstInFirstOut starts jobs in the order of submission, each on the fullest node that has room, until one has none.
func firstInFirstOut(sim *simulation) func() {
	next := 0
	return func() {
		for ; next < len(sim.jobs); next++ {
			j := sim.jobs[next]
			var best *Host
			for i := range sim.Hosts {
				h := &sim.Hosts[i]
				if h.Capacity.Holds(h.Reserved.Plus(j.Size.Resources)) && (best == nil || h.Reserved.MilliCPUs > best.Reserved.MilliCPUs) {
					best = h
				}
			}
			if best == nil {
				return
			}
			sim.begin([]Decision{{Job: j.Job, Lane: j.lane, Host: best.Name}})
		}
	}
}

// reportMonth counts a job that is still queued at the end with its wait so far.
func reportMonth(b *testing.B, sim *simulation) {
	var used job.Resources
	waits := map[string][]float64{}
	for _, j := range sim.jobs {
		started := sim.Now
		if !j.started.IsZero() {
			started = j.started
			used = used.Plus(j.Size.Resources.Times(int(min(j.length, sim.Now.Sub(started)).Seconds())))
		}
		var user int
		fmt.Sscan(j.lane.Owner, &user)
		kind := map[bool]string{true: "heavy", false: "light"}[user < heavyUsers]
		waits[kind] = append(waits[kind], started.Sub(j.submitted).Minutes())
	}
	b.ReportMetric(float64(len(sim.jobs)), "jobs")
	b.ReportMetric(100*used.CPUs()/month.Seconds()/monthNodes/nodeCPUs, "%busy")
	for kind, minutes := range waits {
		slices.Sort(minutes)
		b.ReportMetric(minutes[len(minutes)/2], kind+"-median-min")
		b.ReportMetric(minutes[len(minutes)*99/100], kind+"-p99-min")
		b.ReportMetric(minutes[len(minutes)-1], kind+"-max-min")
	}
}
