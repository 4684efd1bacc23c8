package queue

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

var (
	// ErrNotManager is the error for a fleet that another node manages, or is better placed to.
	ErrNotManager = errors.New("this node does not manage the fleet")
	// ErrNoInstance is the error for an instance that a fleet does not have.
	ErrNoInstance = errors.New("no such instance")
)

// Fleets returns how they stood at their managers' last turns, by pool.
func (q *Queue) Fleets() (fleets []*jobv1.Fleet, _ error) {
	read := q.Store.Read()
	for _, pool := range store.Column[string](read, `SELECT pool FROM fleets ORDER BY pool`) {
		fleet := readFleet(read, pool)
		fleet.Instances, fleets = readInstances(read, pool), append(fleets, fleet)
	}
	return fleets, read.Err()
}

func readFleet(s *store.Session, pool string) *jobv1.Fleet {
	var node string
	var data []byte
	fleet := &jobv1.Fleet{}
	if s.Get(`SELECT node, status FROM fleets WHERE pool = $1`, pool).Scan(&node, &data); proto.Unmarshal(data, fleet) != nil {
		fleet = &jobv1.Fleet{}
	}
	fleet.Pool, fleet.Node = pool, node
	return fleet
}

// readInstances retires one whose record is damaged, since nobody knows whose it was.
func readInstances(s *store.Session, pool string) (instances []*jobv1.Instance) {
	for row := range s.Rows(`SELECT id, record FROM instances WHERE pool = $1`, pool) {
		var id string
		var data []byte
		instance := &jobv1.Instance{}
		if row.Scan(&id, &data); proto.Unmarshal(data, instance) != nil {
			instance = &jobv1.Instance{State: jobv1.Instance_STATE_RETIRED, EndCause: jobv1.ScalingCause_SCALING_CAUSE_FAILED, Message: "its record in the database is damaged"}
		}
		instance.Id, instances = id, append(instances, instance)
	}
	return instances
}

// Retire asks a fleet's manager to retire an instance.
func (q *Queue) Retire(pool, id string) error {
	return q.write(func(t *txn) error {
		if t.Count(`UPDATE instances SET retire = 1 WHERE pool = $1 AND id = $2`, pool, id) == 0 {
			return fmt.Errorf("%w: %.100q in the pool %.70q; jobc fleet lists them", ErrNoInstance, id, pool)
		}
		t.stir(pool)
		return nil
	})
}

// stir wakes a fleet's manager.
func (t *txn) stir(pool string) {
	t.After(func() { t.Listener.Stirred(pool) })
	t.tell(stirred, pool)
}

// standing reports whether this node takes a pool's jobs now, and whether it should manage its fleet.
// One that is drained does so only while no other could.
func (b *board) standing(pool string) (open, fit bool) {
	if scope := b.pools[pool]; scope != nil && scope.restored { // the instances may still be the original server's
		return false, false
	}
	hosts := b.hostsFor(pool, "", false)
	open = slices.ContainsFunc(hosts, func(h *host) bool { return h.name == b.queue.Node })
	return open, open || len(hosts) == 0
}

// TakeFleet makes this node a fleet's manager, and returns what the last one left.
func (q *Queue) TakeFleet(pool string) (fleet *jobv1.Fleet, holds []Hold, _ error) {
	barred := func(s *store.Session) bool {
		if s.Get(`SELECT 1 FROM fleets f JOIN leases l ON l.node = f.node WHERE pool = $1 AND f.node != $2 AND ends > 0`, pool, q.Node).Scan(new(int)) {
			return true
		}
		_, fit := q.readBoard(s).standing(pool)
		return !fit
	}
	if barred(q.Store.Read()) { // all the nodes keep asking, so they must not take turns for nothing
		return nil, nil, ErrNotManager
	}
	err := q.write(func(t *txn) error {
		if barred(&t.Session) {
			return ErrNotManager
		}
		t.Exec(`INSERT INTO fleets VALUES ($1, $2, $3) ON CONFLICT (pool) DO UPDATE SET node = $2`, pool, q.Node, []byte{})
		fleet, holds = readFleet(&t.Session, pool), readHolds(&t.Session, pool, 0)
		fleet.Instances = readInstances(&t.Session, pool)
		return nil
	})
	return fleet, holds, err
}

// LeaveFleet lets another node take it at once.
func (q *Queue) LeaveFleet(pool string) error {
	if q.Node == "" {
		return nil
	}
	return q.write(func(t *txn) error {
		if t.Count(`UPDATE fleets SET node = '' WHERE pool = $1 AND node = $2`, pool, q.Node) > 0 {
			t.stir(pool)
		}
		return nil
	})
}
