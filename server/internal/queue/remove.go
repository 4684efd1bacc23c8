package queue

import (
	"fmt"
	"time"

	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// Removal is a job that is no longer shown, and that [Queue.Purge] has yet to delete. A crash in
// between so leaves neither a job without its files nor files without an owner.
type Removal struct {
	ID        string
	seq, last int64
}

// Remove hides a job that has ended.
func (q *Queue) Remove(j Job) (Removal, error) {
	return Removal{j.Root, j.seq, j.last()}, q.write(func(t *txn) error {
		j, err := t.current(j)
		var reader string
		var saved bool
		switch {
		case err != nil:
			return err
		case j.IsMember():
			return fmt.Errorf("%w is a member of an array, which is removed as a whole", ErrState)
		case !j.State().Final():
			return fmt.Errorf("%w has not ended; stop it first", ErrState)
		case t.Get(`SELECT id, ended_at > 0 FROM dependencies JOIN jobs ON seq = job WHERE prior >= $1 AND prior <= $2 AND files = 1`, j.seq, j.last()).Scan(&reader, &saved):
			if saved {
				return fmt.Errorf("%w has files that the checkpoint of job %s needs; remove that one first", ErrState, reader)
			}
			return fmt.Errorf("%w has files that job %s is to read; wait for that one, or stop it", ErrState, reader)
		}
		t.hide(j)
		return nil
	})
}

func (t *txn) hide(j Job) {
	t.Exec(`INSERT INTO removals VALUES ($1, $2)`, j.seq, j.Root)
	if t.Node != "" {
		for _, node := range store.Column[string](&t.Session, `INSERT INTO litter SELECT name, $1 FROM nodes WHERE name IN
			(SELECT node FROM jobs WHERE seq >= $1 AND seq <= $2 UNION SELECT node FROM attempts WHERE job >= $1 AND job <= $2) RETURNING node`, j.seq, j.last()) {
			t.tell(littered, node)
		}
	}
	t.Exec(`UPDATE jobs SET id = NULL WHERE seq = $1`, j.seq)
	t.Exec(`DELETE FROM requests WHERE job = $1`, j.seq)
	t.Wipe()
	t.Exec(`DELETE FROM labels WHERE job = $1`, j.seq)
	t.Exec(`DELETE FROM dependencies WHERE prior >= $1 AND prior <= $2`, j.seq, j.last())
	t.Exec(`DELETE FROM dependencies WHERE job = $1`, j.seq)
	t.announce(j, 0, j.Attempt())
}

// Expire hides some of the jobs that ended before a time, unless their files are still needed. It
// returns how many.
func (q *Queue) Expire(before time.Time) (count int, err error) {
	const selectOld = `SELECT seq FROM jobs {{indexedBy "jobs_ended"}} WHERE id IS NOT NULL AND ended_at > 0 AND ended_at < $1
		AND NOT EXISTS (SELECT 1 FROM dependencies WHERE prior >= seq AND prior <= seq + size AND files = 1) ORDER BY ended_at LIMIT $2`
	if read := q.Store.Read(); !read.Get(selectOld, nanoseconds(before), 1).Scan(new(int64)) {
		return 0, read.Err()
	}
	err = q.write(func(t *txn) error {
		old := store.Column[int64](&t.Session, selectOld, nanoseconds(before), atOnce)
		for _, seq := range old {
			t.hide(loadJob(&t.Session, seq))
		}
		count = len(old)
		return nil
	})
	return count, err
}

// Removals returns some of those that are unfinished, and that are not waiting for other nodes.
func (q *Queue) Removals() (removals []Removal, _ error) {
	read := q.Store.Read()
	for row := range read.Rows(`SELECT r.id, seq, seq + size FROM removals r {{joinInOrder}} jobs ON seq = job
		WHERE EXISTS (SELECT 1 FROM litter l WHERE l.job = r.job AND l.node = $2) OR NOT EXISTS (SELECT 1 FROM litter l WHERE l.job = r.job) LIMIT $1`, atOnce, q.Node) {
		var r Removal
		row.Scan(&r.ID, &r.seq, &r.last)
		removals = append(removals, r)
	}
	return removals, read.Err()
}

// Purge calls erase with each attempt that a removed job or its members may have begun. Unless another
// node has yet to do the same, it then deletes their rows. It can be repeated, and run twice at once.
func (q *Queue) Purge(r Removal, erase func(worker.ID) error) error {
	read := q.Store.Read()
	for low := r.seq; low <= r.last; low += atOnce {
		var latest []worker.ID
		for row := range read.Rows(`SELECT idx, attempt FROM jobs WHERE seq >= $1 AND seq <= $2 AND root = $3 AND boot_id != ''`, low, min(r.last, low+atOnce-1), r.seq) {
			var index *int64
			var attempt int
			row.Scan(&index, &attempt)
			latest = append(latest, worker.ID{Job: MemberID(r.ID, index), Attempt: attempt})
		}
		for _, id := range latest {
			for ; id.Attempt > 0 && read.Err() == nil; id.Attempt-- {
				read.Fail(erase(id))
			}
		}
	}
	// The last rows go first, so that the job's own stays to the end.
	for high, awaited := r.last, false; high >= r.seq && !awaited && read.Err() == nil; high -= atOnce {
		read.Fail(q.Store.Write(func(tx *store.Tx) error {
			tx.Exec(`DELETE FROM litter WHERE node = $1 AND job = $2`, q.Node, r.seq)
			if awaited = tx.Get(`SELECT 1 FROM litter WHERE job = $1`, r.seq).Scan(new(int)); !awaited {
				deleteRows(tx, r, max(r.seq, high-atOnce+1), high)
			}
			return nil
		}))
	}
	return read.Err()
}

func deleteRows(tx *store.Tx, r Removal, low, high int64) {
	const theirs = ` job IN (SELECT seq FROM jobs WHERE seq >= $1 AND seq <= $2 AND root = $3)`
	tx.Exec(`UPDATE loads SET output = output - gone.bytes FROM (SELECT node, SUM(bytes) AS bytes FROM outputs WHERE`+theirs+` GROUP BY node) gone
		WHERE loads.node = gone.node`, low, high, r.seq)
	for _, table := range []string{"outputs", "unsettled", "attempts", "arrays", "array_usage", "removals"} {
		tx.Exec(`DELETE FROM `+table+` WHERE`+theirs, low, high, r.seq)
	}
	tx.Exec(`DELETE FROM jobs WHERE seq >= $1 AND seq <= $2 AND root = $3`, low, high, r.seq)
}
