package queue

import (
	"time"

	"github.com/jobd/jobd/server/internal/store"
)

const (
	// atOnce bounds the rows that one transaction of upkeep takes on, so that others need not wait long.
	atOnce = 1000
	// leaseGrace is the least that is left of a lease after a start, since none could be extended before.
	leaseGrace = 30 * time.Second
)

// Resume calls claimed, as it would the listener, with each job that an earlier process had claimed.
func (q *Queue) Resume(claimed func(Job)) error {
	return q.write(func(t *txn) error {
		for _, seq := range store.Column[int64](&t.Session, selectRunning) {
			if j := load(&t.Session, seq); j.LeaseEnd() == nil {
				t.After(func() { claimed(j) })
			} else {
				t.Exec(`UPDATE jobs SET due = $2 WHERE seq = $1 AND due < $2`, seq, t.now.Add(leaseGrace).UnixNano())
			}
		}
		return nil
	})
}

// Tick ends the delays and leases that are over. It returns when the next one is, or the zero time.
func (q *Queue) Tick() (next time.Time, _ error) {
	var due int64
	err := q.write(func(t *txn) error {
		for _, seq := range store.Column[int64](&t.Session, `SELECT seq FROM jobs WHERE due > 0 AND due <= $1 ORDER BY due LIMIT $2`, t.now.UnixNano(), atOnce) {
			if j := load(&t.Session, seq); j.Running() {
				t.expire(j)
			} else {
				t.Exec(`UPDATE jobs SET due = 0 WHERE seq = $1`, seq)
				t.advanceArray(j.root)
			}
		}
		t.Exec(`DELETE FROM loads WHERE queued + running = 0`)
		t.Get(`SELECT COALESCE(MIN(due), 0) FROM jobs WHERE due > 0`).Scan(&due)
		return nil
	})
	if due > 0 {
		next = time.Unix(0, due)
	}
	return next, err
}
