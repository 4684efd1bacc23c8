package placement

import (
	"cmp"
	"math"
	"time"

	"github.com/jobd/jobd/server/internal/job"
)

// Use is an amount of each thing that users take turns at.
type Use struct {
	Slots     float64
	MilliCPUs float64
	Memory    float64
	GPUs      float64
}

// UseOf returns what one running job of a size holds.
func UseOf(size job.Size) Use {
	return Use{
		Slots:     1,
		MilliCPUs: float64(size.Resources.MilliCPUs),
		Memory:    float64(size.Resources.Memory),
		GPUs:      float64(size.GPUs),
	}
}

// Plus returns the sum.
func (u Use) Plus(more Use) Use {
	return Use{u.Slots + more.Slots, u.MilliCPUs + more.MilliCPUs, u.Memory + more.Memory, u.GPUs + more.GPUs}
}

// Times returns the product.
func (u Use) Times(factor float64) Use {
	return Use{u.Slots * factor, u.MilliCPUs * factor, u.Memory * factor, u.GPUs * factor}
}

// History is one user's use of one pool.
type History struct {
	// Held is what their running jobs hold.
	Held Use
	// Recent is the average of Held up to At. A moment's weight in it halves with each half-life.
	Recent Use
	At     time.Time
}

// Until returns the history at a later time, if no job starts or ends meanwhile.
func (h History) Until(now time.Time, halfLife time.Duration) History {
	weight := math.Exp2(-max(0, now.Sub(h.At).Seconds()) / halfLife.Seconds())
	return History{Held: h.Held, Recent: h.Recent.Times(weight).Plus(h.Held.Times(1 - weight)), At: now}
}

// charges is what counts against one user during a pass, by pool: their recent use, and what their jobs hold now.
// The second part makes users take turns from the first moment, however far apart their histories are.
type charges map[string]Use

func chargesOf(s *Snapshot, owner string) charges {
	c := charges{}
	for pool, history := range s.Histories[owner] {
		history = history.Until(s.Now, s.HalfLife)
		c[pool] = history.Recent.Plus(history.Held)
	}
	return c
}

// dominantPart returns the largest part that the user has of anything that a job of a size would take in a pool.
// hosts is what all the hosts have. This is dominant resource fairness, over time.
func (c charges) dominantPart(name string, pool Limits, size job.Size, hosts Use) float64 {
	part := func(use, capacity float64) float64 {
		if capacity == 0 {
			return 0
		}
		return use / capacity
	}
	inPool := c[name]
	var inAll Use
	for _, use := range c {
		inAll = inAll.Plus(use)
	}

	dominant := inPool.Slots / float64(cmp.Or(pool.Slots, math.MaxInt32))
	if size.Resources.MilliCPUs > 0 {
		dominant = max(dominant, part(inPool.MilliCPUs, float64(pool.Capacity.MilliCPUs)), part(inAll.MilliCPUs, hosts.MilliCPUs))
	}
	if size.Resources.Memory > 0 {
		dominant = max(dominant, part(inPool.Memory, float64(pool.Capacity.Memory)), part(inAll.Memory, hosts.Memory))
	}
	if size.GPUs > 0 {
		dominant = max(dominant, part(inAll.GPUs, hosts.GPUs))
	}
	return dominant
}

// capacityOf returns what some hosts have together.
func capacityOf(hosts []Host) Use {
	var total Use
	for _, h := range hosts {
		total = total.Plus(UseOf(job.Size{Resources: h.Capacity, GPUs: h.GPUs}))
	}
	return total
}
