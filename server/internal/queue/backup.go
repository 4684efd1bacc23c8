package queue

import "github.com/jobd/jobd/server/internal/store"

// copiedBootID stands in a backup for the boot in which a running job was claimed. It is stored, so it must not change.
const copiedBootID = "a copy"

// RanAtBackup reports whether a job was running on another server, when the backup was made that this one was restored from.
func (j Job) RanAtBackup() bool { return j.BootID == copiedBootID }

// MarkBackup prepares the copy of a store. A server that opens it pauses its pools, and takes the jobs that were running
// for lost, and not for ones that it has yet to launch.
func MarkBackup(db *store.Store) error {
	return db.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE totals SET restored = 1`)
		tx.Exec(`UPDATE jobs SET boot_id = $1 WHERE seq IN (`+selectRunning+` AND due = 0)`, copiedBootID)
		tx.Exec(`UPDATE instances SET retire = 1`) // they may have had other users since
		return nil
	})
}

// HasJobs reports whether a store has any.
func HasJobs(db *store.Store) (bool, error) {
	read := db.Read()
	return read.Get(`SELECT 1 FROM jobs LIMIT 1`).Scan(new(int)), read.Err()
}

// PauseIfRestored pauses the config's pools, and any other that has jobs, if the store is a backup that no server
// has opened yet. The original server may have run those jobs since, or be about to. It must come before any dispatch.
func PauseIfRestored(db *store.Store, configured []string) error {
	const isRestored = `SELECT 1 FROM totals WHERE restored = 1`
	if read := db.Read(); !read.Get(isRestored).Scan(new(int)) {
		return read.Err()
	}
	return db.Write(func(tx *store.Tx) error {
		if tx.Count(`UPDATE totals SET restored = 0 WHERE restored = 1`) == 0 { // another node has been quicker
			return nil
		}
		used := store.Column[string](&tx.Session, `SELECT pool FROM demands WHERE queued + running > 0 UNION SELECT pool FROM fleets`)
		for _, pool := range append(used, configured...) {
			tx.Exec(`INSERT INTO pools (name, paused, restored) VALUES ($1, 1, 1) ON CONFLICT (name) DO UPDATE SET paused = 1, restored = 1`, pool)
		}
		return nil
	})
}

// RestoredPools returns those of the config's pools that [PauseIfRestored] has paused, and that no admin has resumed.
func (q *Queue) RestoredPools() (pools []string, _ error) {
	read, configured := q.Store.Read(), q.Rules().Pools
	for _, name := range store.Column[string](read, `SELECT name FROM pools WHERE restored = 1 ORDER BY name`) {
		if _, known := configured[name]; known {
			pools = append(pools, name)
		}
	}
	return pools, read.Err()
}
