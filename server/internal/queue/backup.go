package queue

import (
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// MarkBackup prepares the copy of a store. A server that opens it pauses its pools, and takes the jobs that were running
// for lost, and not for ones that it has yet to launch.
func MarkBackup(db *store.Store) error {
	return db.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE totals SET restored = 1`)
		tx.Exec(`UPDATE jobs SET in_backup = 1, boot_id = '' WHERE seq IN (` + selectRunning + ` AND lease_end = 0)`)
		tx.Exec(`UPDATE instances SET retire = 1`) // they may have run other users' jobs since
		return nil
	})
}

// HasJobs reports whether a store has any job.
func HasJobs(db *store.Store) (bool, error) {
	s := db.Read()
	found := s.Exists(`SELECT 1 FROM jobs LIMIT 1`)
	return found, s.Err()
}

// PauseIfRestored pauses the config's pools, and any other that has jobs, if the store is a backup that no server
// has opened yet. The original server may have run those jobs since, or be about to. Call it before any dispatch.
func PauseIfRestored(db *store.Store, configured []string) error {
	s := db.Read()
	if !s.Exists(`SELECT 1 FROM totals WHERE restored = 1`) {
		return s.Err()
	}
	return db.Write(func(tx *store.Tx) error {
		if tx.Count(`UPDATE totals SET restored = 0 WHERE restored = 1`) == 0 { // another node has been quicker
			return nil
		}
		used := store.Column[string](&tx.Session, `SELECT pool FROM demands WHERE queued + running > 0 UNION SELECT pool FROM fleets`)
		for _, pool := range append(used, configured...) {
			tx.Exec(`INSERT INTO pools (name, paused, restored) VALUES ($1, 1, 1)
				ON CONFLICT (name) DO UPDATE SET paused = 1, restored = 1`, pool)
		}
		return nil
	})
}

// Entry says what a job or a member may have on disk.
type Entry struct {
	ID       string
	IsMember bool
	Ended    bool
	// EndedAttempts is how many of its attempts a node has claimed and ended.
	EndedAttempts int
}

// Inventory calls visit for each job, array and member in a store.
func Inventory(db *store.Store, visit func(Entry)) error {
	const query = `SELECT r.id, j.idx, j.attempt, j.ended_at > 0, j.claims > 0
		FROM jobs j {{joinInOrder}} jobs r ON r.seq = j.root AND r.id IS NOT NULL`
	s := db.Read()
	for row := range s.Rows(query) {
		var root string
		var index *int64
		var latest int
		var ended, claimed bool
		row.Scan(&root, &index, &latest, &ended, &claimed)
		entry := Entry{ID: job.MemberID(root, index), IsMember: index != nil, Ended: ended}
		if claimed {
			entry.EndedAttempts = latest - 1 + one(ended)
		}
		visit(entry)
	}
	return s.Err()
}
