package queue

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// txn is the queue's use of a transaction, which the changes of several callers may share.
// It gathers what follows from those changes, and applies that once before the commit.
type txn struct {
	*store.Tx
	core *core
	now  time.Time

	counters   counters
	arrays     arrayChanges
	dependents dependents
	groups     groupChanges
	reports    []report
	// changes counts those that may let a job start.
	changes int
	// placedElsewhere has the nodes that were woken for jobs, by the job's seq.
	placedElsewhere map[int64]string
}

// write runs a change in a transaction. The change sees counters that are up to date.
func (c *core) write(change func(*txn) error) error {
	return c.Store.Write(c.asChange(func(t *txn) error {
		t.counters.flush(t)
		return change(t)
	}))
}

// dispatch claims whatever the rules now allow.
func (c *core) dispatch() error { return c.write(func(*txn) error { return nil }) }

// asChange returns a change of the store's that also does all that follows from a change of the queue's.
func (c *core) asChange(change func(*txn) error) func(*store.Tx) error {
	return func(tx *store.Tx) error {
		t := c.txnOf(tx)
		t.changes++
		err := change(t)
		t.propagate()
		return err
	}
}

// txnOf returns the one txn of a transaction.
func (c *core) txnOf(tx *store.Tx) *txn {
	if t, ok := tx.Last.(*txn); ok {
		return t
	}
	t := &txn{Tx: tx, core: c, now: tx.Now, counters: newCounters()}
	t.arrays = arrayChanges{t: t, pending: map[int64]*arrayDelta{}}
	t.dependents = dependents{t: t}
	t.groups = groupChanges{t: t, pending: map[groupKey]bool{}}
	if c.clock != nil {
		t.now = c.clock()
	}
	tx.Last = t
	return t
}

// Finish is called by the store after all the changes, and before the commit.
func (t *txn) Finish() {
	applyReports(t)
	t.propagate()
	for t.changes > 0 && t.Err() == nil { // a claim can free a job that waited for an array to start
		t.changes = 0
		t.counters.flush(t)
		claimPlacedJobs(t)
		t.propagate()
	}
	t.counters.flush(t)
}

// propagate carries the changes so far to arrays, dependent jobs and groups, until nothing more follows.
// It is a loop and not a recursion, so that a chain of dependencies can have any length.
func (t *txn) propagate() {
	for t.Err() == nil {
		switch {
		case len(t.arrays.pending) > 0:
			t.arrays.flush()
		case len(t.dependents.ended) > 0:
			t.dependents.release()
		case len(t.dependents.started) > 0:
			t.dependents.releaseStarted()
		case len(t.groups.pending) > 0:
			t.groups.flush()
		default:
			return
		}
	}
}

// readSnapshot is [core.readSnapshot] at the transaction's time.
func (t *txn) readSnapshot() *snapshot {
	s := t.core.readSnapshot(&t.Session)
	s.Now = t.now
	return s
}

// load returns a job that must exist.
func (t *txn) load(seq int64) Job { return loadJob(&t.Session, seq) }

// reload returns a job as it is now. If the job has gone, the change can be refused without spoiling the transaction.
func (t *txn) reload(j Job) (Job, error) {
	now, ok := findJob(&t.Session, j.seq)
	if !ok {
		return Job{}, noSuchJob(j.ID)
	}
	return now, nil
}

// dueAfter returns the time at which a delay ends, or 0 if it is not positive. It tells the [Timer].
func (t *txn) dueAfter(delay time.Duration) int64 {
	if delay <= 0 {
		return 0
	}
	t.After(t.core.dueChanged.Notify)
	return t.now.Add(delay).UnixNano()
}

// ending returns the status of a job that the queue itself ends now.
func (t *txn) ending(state job.State, reason jobv1.EndReason, message string) *job.Status {
	return &job.Status{State: state, Reason: reason, Message: message, EndedAt: timestamppb.New(t.now)}
}

// one returns 1 for true, and 0 for false.
func one(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
