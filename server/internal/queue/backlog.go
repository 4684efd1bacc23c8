package queue

// Backlog is the jobs that would start if their fleet had more slots.
type Backlog struct {
	Jobs int
	// Slots is how many the pool has. Full is set if they are all taken, and AtMaxInstances if the fleet has no more to give.
	Slots                int
	Full, AtMaxInstances bool
	// Restored is set while the pool is paused after a restore from a backup.
	Restored bool
}

// Backlog returns a fleet's. Unlike the demand that its manager plans for, that does not end at the pool's slots.
func (q *Queue) Backlog(name string) (Backlog, error) {
	b := q.readBoard(q.Store.Read())
	pool := b.pools[name]
	if pool == nil {
		return Backlog{}, b.Err()
	}
	if pool.paused {
		return Backlog{Restored: pool.restored}, b.Err()
	}
	backlog := Backlog{Slots: pool.most, Full: pool.full(), AtMaxInstances: b.atMaxInstances(name)}
	for owner, count := range b.countWaiting(name) {
		user := b.users[owner]
		if user == nil { // their job has only just come
			continue
		}
		b.loadUser(owner)
		if user.most > 0 {
			count = min(count, max(0, user.most-user.running))
		}
		backlog.Jobs += count
	}
	return backlog, b.Err()
}

// countWaiting counts, by owner, a pool's jobs that are ready. It adds the members that are held back by an array's
// parallel, where that is no lower than the pool's slots, as it is by default.
func (b *board) countWaiting(pool string) map[string]int {
	counts := map[string]int{}
	for row := range b.Rows(`SELECT owner, COUNT(*) FROM jobs {{indexedBy "jobs_ready"}} WHERE pool = $1 AND `+isReady+` GROUP BY owner`, pool) {
		var owner string
		var count int
		row.Scan(&owner, &count)
		counts[owner] = count
	}
	arrays := loadAll(b.Session, `WHERE j.seq IN (SELECT seq FROM jobs {{indexedBy "jobs_by_state"}}
		WHERE id IS NOT NULL AND state IN (2, 6) AND size > 0 AND pool = $1 AND waits = 0 AND due = 0)`, pool)
	for _, array := range arrays {
		if int(array.GetRequest().GetArray().GetParallel()) < b.pools[pool].most {
			continue
		}
		var held int
		b.Get(`SELECT COUNT(*) FROM jobs {{indexedBy "members_held"}} WHERE idx IS NOT NULL AND waits > 0 AND due = 0 AND seq > $1 AND seq <= $2`, array.seq, array.last()).Scan(&held)
		counts[array.GetOwner()] += held
	}
	return counts
}

// atMaxInstances reports whether a pool's running jobs take all the slots that its fleet can have.
func (b *board) atMaxInstances(pool string) bool {
	rules := b.rules.Pools[pool]
	return rules.Fleet && b.pools[pool].running >= rules.FleetSlots
}
