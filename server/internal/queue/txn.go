package queue

import (
	"maps"
	"slices"
	"time"

	"github.com/jobd/jobd/server/internal/store"
)

// txn is the queue's use of a transaction. It gathers what many jobs add to the same counts, and
// writes each sum once.
type txn struct {
	*store.Tx
	*Queue
	now time.Time

	reports []report
	changes int // that may let a job start
	// ended holds the jobs whose dependents have yet to hear. Unlike recursion it suits a chain of any length.
	ended   []ending
	arrays  map[int64]*arrayCounts
	demands map[laneKey]demand
	loads   map[string]load
	touched map[string]bool // the pools that have gained a queued job or lost a running one
	// elsewhere has the jobs that other nodes are woken for.
	elsewhere map[int64]string
}

type arrayCounts struct {
	running, succeeded, failed, free int
	usage                            *store.ArrayUsage // of the members that have ended, if any has one
}

type laneKey struct {
	owner, pool string
	needs       Needs
	kind        laneKind
}

type demand struct {
	queued, running int
	reserved        Amount
}

type load struct {
	running  int
	reserved Amount
	output   int64
}

func (q *Queue) write(change func(*txn) error) error {
	return q.Store.Write(q.settled(func(t *txn) error {
		t.writeSums()
		return change(t)
	}))
}

// settled adds to a change all that follows from it.
func (q *Queue) settled(change func(*txn) error) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		t, begun := tx.Last.(*txn)
		if !begun {
			t = &txn{Tx: tx, Queue: q, now: tx.Now, arrays: map[int64]*arrayCounts{}, demands: map[laneKey]demand{}, loads: map[string]load{}, touched: map[string]bool{}}
			if tx.Last = t; q.clock != nil {
				t.now = q.clock()
			}
		}
		t.changes++
		err := change(t)
		t.settle()
		return err
	}
}

// Finish ends each transaction.
func (t *txn) Finish() {
	t.takeReports()
	if t.settle(); t.changes > 0 {
		t.writeSums()
		t.dispatch()
		t.settle()
	}
	t.writeSums()
}

func (t *txn) settle() {
	for len(t.ended)+len(t.arrays) > 0 && t.Err() == nil {
		if len(t.arrays) == 0 {
			t.tellDependents()
		}
		for _, seq := range slices.Sorted(maps.Keys(t.arrays)) {
			if counts := *t.arrays[seq]; counts != (arrayCounts{}) {
				t.Exec(`UPDATE arrays SET running = running + $2, succeeded = succeeded + $3, failed = failed + $4, free = free + $5 WHERE job = $1`,
					seq, counts.running, counts.succeeded, counts.failed, counts.free)
			}
			if usage := t.arrays[seq].usage; usage != nil {
				usage.AddTo(t.Tx, seq)
			}
			delete(t.arrays, seq)
			t.advanceArray(seq)
		}
	}
}

func (t *txn) writeSums() {
	for key, d := range t.demands {
		t.Exec(`INSERT INTO demands VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (owner, pool, needs, reserves) DO UPDATE
			SET queued = demands.queued + $5, running = demands.running + $6, millicpus = demands.millicpus + $7, memory = demands.memory + $8`,
			key.owner, key.pool, key.needs, int(key.kind), d.queued, d.running, d.reserved.MilliCPUs, d.reserved.Memory)
	}
	for node, l := range t.loads {
		t.Exec(`INSERT INTO loads VALUES ($1, $2, $3, $4, $5) ON CONFLICT (node) DO UPDATE
			SET running = loads.running + $2, millicpus = loads.millicpus + $3, memory = loads.memory + $4, output = loads.output + $5`,
			node, l.running, l.reserved.MilliCPUs, l.reserved.Memory, l.output)
	}
	clear(t.demands)
	clear(t.loads)
}

// array returns what is to be added to an array's counts, before it is advanced.
func (t *txn) array(seq int64) *arrayCounts {
	if t.arrays[seq] == nil {
		t.arrays[seq] = &arrayCounts{}
	}
	return t.arrays[seq]
}

// count adds to the demand of a job's lane.
func (t *txn) count(j Job, queued, running int) {
	key := j.lane()
	if queued > 0 || running < 0 {
		t.touched[j.pool] = true
	}
	d := t.demands[key]
	t.demands[key] = demand{d.queued + queued, d.running + running, d.reserved.plus(j.reserve.times(running))}
}

func (t *txn) burden(node string, more load) {
	l := t.loads[node]
	t.loads[node] = load{l.running + more.running, l.reserved.plus(more.reserved), l.output + more.output}
}
