package queue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// ErrNoPool is the error for a pool that the config lacks.
var ErrNoPool = errors.New("no such pool")

// Pools returns how the pools stand, by name. Their runtimes are left to the caller.
func (q *Queue) Pools() (pools []*jobv1.Pool, _ error) {
	read := q.Store.Read()
	b := q.readBoard(read)
	for _, name := range slices.Sorted(maps.Keys(b.pools)) {
		p := b.pools[name]
		pool := &jobv1.Pool{
			Name: name, Slots: int32(p.most), Paused: p.paused, Restored: p.restored, Running: int32(p.running), Queued: int32(p.queued),
			ReservedCpus: p.reserved.CPUs(), ReservedMemoryBytes: p.reserved.Memory,
		}
		if pools = append(pools, pool); p.known && !p.external {
			room := totalRoom(b.hostsFor(name, "", true))
			pool.Cpus, pool.MemoryBytes = cmp.Or(p.room.CPUs(), room.CPUs()), cmp.Or(p.room.Memory, room.Memory)
		}
	}
	return pools, read.Err()
}

// UpdatePool changes what is not nil.
func (q *Queue) UpdatePool(name string, paused *bool, slots *int32) error {
	return q.write(func(t *txn) error {
		rules, ok := t.Rules().Pools[name]
		if !ok {
			return fmt.Errorf("%w: %.70q; pools are added in the server's config file", ErrNoPool, name)
		}
		t.Exec(`INSERT INTO pools (name, paused) VALUES ($1, COALESCE(CAST($2 AS {{int}}), 0)) ON CONFLICT (name) DO UPDATE SET paused = COALESCE($2, pools.paused)`, name, paused)
		t.Exec(`UPDATE pools SET restored = 0 WHERE name = $1 AND paused = 0`, name)
		if slots != nil {
			t.Exec(`UPDATE pools SET slots = $2, config_slots = $3 WHERE name = $1`, name, slots, rules.Slots)
		}
		return nil
	})
}

// Reconfigure takes up new rules. A pool whose slots they change forgets that it was resized.
func (q *Queue) Reconfigure() error {
	return q.write(func(t *txn) error {
		for name, rules := range t.Rules().Pools {
			t.Exec(`UPDATE pools SET config_slots = 0 WHERE name = $1 AND config_slots NOT IN (0, $2)`, name, rules.Slots)
		}
		return nil
	})
}
