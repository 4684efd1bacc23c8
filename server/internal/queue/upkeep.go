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

// Resume tells the listener which jobs this node has.
func (q *Queue) Resume() error {
	return q.write(func(t *txn) error {
		if t.assign(); q.Node == "" {
			t.Exec(`UPDATE jobs SET due = $1 WHERE due > 0 AND due < $1 AND state < 4`, t.now.Add(leaseGrace).UnixNano())
		}
		return nil
	})
}

func (t *txn) assign() (jobs []Job) {
	if t.Node == "" || t.Get(`SELECT 1 FROM nodes WHERE name = $1 AND identity = $2`, t.Node, t.Identity).Scan(new(int)) { // another may have taken the name
		jobs = t.hostedBy(t.Node)
	}
	t.After(func() { t.Listener.Assigned(jobs) })
	return jobs
}

func (t *txn) hostedBy(node string) []Job {
	return loadAll(&t.Session, `WHERE j.seq IN (`+selectRunning+` AND due = 0 AND node = $1) ORDER BY j.seq`, node)
}

// Tick ends the delays that are over and, with leases, those of outside consumers. It returns how soon
// it has more to do, which is at most longest.
func (q *Queue) Tick(leases bool, longest time.Duration) (pause time.Duration, _ error) {
	const dues = ` FROM jobs WHERE due > 0 AND (state = 6 OR $1 = 1)`
	look := func(s *store.Session, now time.Time) {
		var due int64
		if pause = longest; s.Get(`SELECT due`+dues+` ORDER BY due LIMIT 1`, leases).Scan(&due) {
			pause = min(longest, time.Unix(0, due).Sub(now))
		}
	}
	if read := q.Store.Read(); q.Node != "" { // all the nodes tick, so they must not take turns for nothing
		if look(read, q.timeOf(read)); pause > 0 {
			return pause, read.Err()
		}
	}
	err := q.write(func(t *txn) error {
		for _, seq := range store.Column[int64](&t.Session, `SELECT seq`+dues+` AND due <= $2 ORDER BY due LIMIT $3`, leases, t.now.UnixNano(), atOnce) {
			if j := loadJob(&t.Session, seq); j.Running() {
				t.expire(j)
			} else if t.Exec(`UPDATE jobs SET due = 0 WHERE seq = $1`, seq); j.IsArray() || j.IsMember() {
				t.array(j.root)
			}
		}
		look(&t.Session, t.now)
		return nil
	})
	return pause, err
}

// timeOf returns that of a cluster's database.
func (q *Queue) timeOf(s *store.Session) time.Time {
	if q.clock != nil {
		return q.clock()
	}
	var now int64
	s.Get(`SELECT {{now}}`).Scan(&now)
	return time.Unix(0, now)
}
