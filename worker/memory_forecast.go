package worker

import (
	"cmp"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
)

const (
	// readingLife is how long the readings behind a forecast are used.
	readingLife = 40 * time.Millisecond
	// settleTime is how long an attempt must go without growing before it is taken for small. Once the limits of its
	// group's attempts add up to several times the memory, those have shown that small jobs are what is coming. The time
	// then shrinks with the square of that factor, down to shortestSettleTime.
	settleTime         = 2 * time.Second
	shortestSettleTime = 50 * time.Millisecond
)

// ExpectedMemory returns, by group, what the running attempts without [Spec.ReservesMemory] are expected to need.
// An attempt counts with its whole limit while it is new or growing, and then with what it uses. It is cheap to repeat.
func (w *Worker) ExpectedMemory() map[string]int64 {
	if w.host.MemoryLimit != nil {
		return map[string]int64{}
	}
	return w.forecast.expected(memoryGroupsOf(w.Running()), w.totals.MemoryBytes)
}

// memoryGroup is one group's running attempts that have a cgroup.
type memoryGroup struct {
	name       string
	cgroup     cgroup.Paths
	share      float64
	total      int64 // its limit, or 0
	reserved   []*Attempt
	unreserved []*Attempt
}

func memoryGroupsOf(running []*Attempt) map[string]*memoryGroup {
	groups := map[string]*memoryGroup{}
	for _, a := range running {
		m := &a.manifest
		if m.Cgroup == nil {
			continue
		}
		g := groups[m.Group]
		if g == nil {
			g = &memoryGroup{name: m.Group, cgroup: m.Cgroup.Parent()}
			groups[m.Group] = g
		}
		g.share = max(g.share, m.Share)
		g.total = max(g.total, m.MemoryLimits[control.GroupLevel])
		if m.ReservesMemory {
			g.reserved = append(g.reserved, a)
		} else {
			g.unreserved = append(g.unreserved, a)
		}
	}
	return groups
}

// readUnreserved returns what the group's attempts that reserve no memory need now.
func (g *memoryGroup) readUnreserved() int64 {
	needed := g.cgroup.NeededMemory()
	for _, a := range g.reserved {
		needed -= a.manifest.Cgroup.NeededMemory()
	}
	return max(0, needed)
}

func memoryLimitOf(a *Attempt) int64 { return a.manifest.MemoryLimits[control.JobLevel] }

// sumLimits adds up the memory limits of some attempts.
func sumLimits(attempts []*Attempt) (sum float64) {
	for _, a := range attempts {
		sum += float64(memoryLimitOf(a))
	}
	return sum
}

// memoryForecast keeps the readings of [Worker.ExpectedMemory] for a moment. The zero value is ready to use.
type memoryForecast struct {
	mu     sync.Mutex // guards the rest
	readAt time.Time
	// unreserved has [memoryGroup.readUnreserved] by group, for those that have been read since readAt.
	unreserved map[string]int64
}

// expected is [Worker.ExpectedMemory]. total is the limit of all the groups together, or 0.
func (f *memoryForecast) expected(groups map[string]*memoryGroup, total int64) map[string]int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) > readingLife {
		f.readAt = time.Now()
		f.unreserved = map[string]int64{}
		settleAll(groups, total)
	}
	expected := map[string]int64{}
	for name, g := range groups {
		expected[name] = f.expectedOf(g)
	}
	return expected
}

// expectedOf reads the group's cgroup, and not each attempt's: that costs the same for a thousand, and is never stale.
func (f *memoryForecast) expectedOf(g *memoryGroup) int64 {
	var limits, counted int64
	anySettled := false
	for _, a := range g.unreserved {
		needed, settled, _ := a.sampler.activity.memory()
		if settled || memoryLimitOf(a) == 0 {
			anySettled = true
			continue
		}
		limits += min(memoryLimitOf(a), largestExpected)
		counted += needed
	}
	if !anySettled {
		return limits
	}
	if _, isRead := f.unreserved[g.name]; !isRead {
		f.unreserved[g.name] = g.readUnreserved()
	}
	return limits + max(0, f.unreserved[g.name]-counted)
}

// largestExpected keeps a sum of limits from overflowing.
const largestExpected = 1 << 48

// settleAll looks again at the attempts that may have stopped growing.
func settleAll(groups map[string]*memoryGroup, total int64) {
	for _, g := range groups {
		room := float64(cmp.Or(g.total, total, hostMemory()))
		factor := max(1, sumLimits(g.unreserved)/room)
		quiet := max(shortestSettleTime, time.Duration(float64(settleTime)/(factor*factor)))
		for _, a := range g.unreserved {
			_, settled, grewAt := a.sampler.activity.memory()
			if !settled && time.Since(grewAt) >= quiet && a.State() != Created {
				a.sampler.readCgroup()
				a.sampler.activity.settle(quiet)
			}
		}
	}
}

func hostMemory() int64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // it cannot fail
	return int64(host.Totalram) * int64(host.Unit)
}
