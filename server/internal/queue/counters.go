package queue

import (
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placement"
	"github.com/jobd/jobd/server/internal/store"
)

// counters gathers what a transaction adds to the tables demands and loads, so that each row is written once.
type counters struct {
	demands map[placement.LaneKey]demand
	loads   map[string]load // by node
	// changedPools has the pools that have gained a queued job or lost a running one.
	changedPools map[string]bool
}

// demand is the jobs of a lane that have not ended.
type demand struct {
	queued   int
	running  int
	reserved job.Resources
}

// load is the jobs that a node is running, and the bytes of output that it stores.
type load struct {
	running  int
	reserved job.Resources
	output   int64
}

func newCounters() counters {
	return counters{demands: map[placement.LaneKey]demand{}, loads: map[string]load{}, changedPools: map[string]bool{}}
}

// addDemand changes the counts of j's lane by some jobs of j's size. A negative number takes them away.
func (c *counters) addDemand(j Job, queued, running int) {
	if queued > 0 || running < 0 {
		c.changedPools[j.Pool] = true
	}
	d := c.demands[j.lane()]
	d.queued += queued
	d.running += running
	d.reserved = d.reserved.Plus(j.Size.Resources.Times(running))
	c.demands[j.lane()] = d
}

// addRunning changes a node's load by some jobs of j's size. A negative count takes them away.
func (c *counters) addRunning(node string, j Job, count int) {
	l := c.loads[node]
	l.running += count
	l.reserved = l.reserved.Plus(j.Size.Resources.Times(count))
	c.loads[node] = l
}

func (c *counters) addOutput(node string, bytes int64) {
	l := c.loads[node]
	l.output += bytes
	c.loads[node] = l
}

// queuedBy returns how many more queued jobs an owner has than the table says.
func (c *counters) queuedBy(owner string) int {
	count := 0
	for lane, d := range c.demands {
		if lane.Owner == owner {
			count += d.queued
		}
	}
	return count
}

// flush adds what has been gathered to the tables.
func (c *counters) flush(tx *store.Tx) {
	for lane, d := range c.demands {
		tx.Exec(`INSERT INTO demands (owner, pool, needs, reserves, queued, running, millicpus, memory)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
			ON CONFLICT (owner, pool, needs, reserves) DO UPDATE
			SET queued = demands.queued + $5, running = demands.running + $6,
				millicpus = demands.millicpus + $7, memory = demands.memory + $8`,
			lane.Owner, lane.Pool, lane.Needs, int(lane.Class), d.queued, d.running, d.reserved.MilliCPUs, d.reserved.Memory)
	}
	for node, l := range c.loads {
		tx.Exec(`INSERT INTO loads (node, running, millicpus, memory, output)
			VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (node) DO UPDATE
			SET running = loads.running + $2, millicpus = loads.millicpus + $3,
				memory = loads.memory + $4, output = loads.output + $5`,
			node, l.running, l.reserved.MilliCPUs, l.reserved.Memory, l.output)
	}
	clear(c.demands)
	clear(c.loads)
}
