package queue

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/placement"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/wake"
)

var (
	// ErrNotManager is the error for a fleet that another node manages, or is better placed to.
	ErrNotManager = errors.New("this node does not manage the fleet")
	// ErrNoInstance is the error for an instance that a fleet does not have.
	ErrNoInstance = errors.New("no such instance")
)

// Fleets stores what the fleets' managers know, and settles which node manages each.
type Fleets struct{ core *core }

// List returns how the fleets stood at their managers' last turns, by pool.
func (f *Fleets) List() ([]*jobv1.Fleet, error) {
	s := f.core.Store.Read()
	var fleets []*jobv1.Fleet
	for _, pool := range store.Column[string](s, `SELECT pool FROM fleets ORDER BY pool`) {
		fleet := loadFleet(s, pool)
		fleet.Instances = loadInstances(s, pool)
		fleets = append(fleets, fleet)
	}
	return fleets, s.Err()
}

// loadFleet returns a fleet without its instances. One that is damaged reads as new.
func loadFleet(s *store.Session, pool string) *jobv1.Fleet {
	var node string
	var data []byte
	s.Get(`SELECT node, status FROM fleets WHERE pool = $1`, pool).Scan(&node, &data)
	fleet := &jobv1.Fleet{}
	if proto.Unmarshal(data, fleet) != nil {
		fleet = &jobv1.Fleet{}
	}
	fleet.Pool = pool
	fleet.Node = node
	return fleet
}

// loadInstances retires an instance whose record is damaged, since nobody knows whose jobs it has run.
func loadInstances(s *store.Session, pool string) []*jobv1.Instance {
	var instances []*jobv1.Instance
	for row := range s.Rows(`SELECT id, record FROM instances WHERE pool = $1`, pool) {
		var id string
		var data []byte
		row.Scan(&id, &data)
		instance := &jobv1.Instance{}
		if proto.Unmarshal(data, instance) != nil {
			instance = &jobv1.Instance{
				State:    jobv1.Instance_STATE_RETIRED,
				EndCause: jobv1.ScalingCause_SCALING_CAUSE_FAILED,
				Message:  store.DamagedRecord,
			}
		}
		instance.Id = id
		instances = append(instances, instance)
	}
	return instances
}

// Retire asks a fleet's manager to retire an instance.
func (f *Fleets) Retire(pool, id string) error {
	return f.core.write(func(t *txn) error {
		if t.Count(`UPDATE instances SET retire = 1 WHERE pool = $1 AND id = $2`, pool, id) == 0 {
			return fmt.Errorf("%w: %.100q in the pool %.70q; jobc fleet lists them", ErrNoInstance, id, pool)
		}
		t.wakeFleet(pool)
		return nil
	})
}

// Watch returns a signal that is notified whenever a fleet's manager has something new to act on, until stop is called.
func (f *Fleets) Watch(pool string) (changed wake.Signal, stop func()) {
	return f.core.fleetWatchers.watch(pool)
}

func (t *txn) wakeFleet(pool string) {
	t.After(func() { t.core.fleetWatchers.wake(pool) })
	t.notify(fleetChanged, pool)
}

// eligibility is what a node may do for a fleet.
type eligibility struct {
	mayManage bool
	mayClaim  bool
}

// eligibilityFor lets a node that takes no jobs manage a fleet only while no other node could.
func eligibilityFor(s *snapshot, pool string) eligibility {
	if s.Pools[pool].Restored { // the instances may still be the original server's
		return eligibility{}
	}
	s.readHosts(cluster.AllHosts)
	open := placement.OpenHosts(&s.Snapshot, pool)
	isOpen := slices.Contains(open, s.Node)
	return eligibility{mayManage: isOpen || len(open) == 0, mayClaim: isOpen}
}

// Take makes this node a fleet's manager, and returns what the last manager left.
func (f *Fleets) Take(pool string) (*jobv1.Fleet, []Assignment, error) {
	// All the nodes keep asking, so they look before they take the write lock.
	if !f.isAvailable(f.core.Store.Read(), pool) {
		return nil, nil, ErrNotManager
	}
	var fleet *jobv1.Fleet
	var assignments []Assignment
	err := f.core.write(func(t *txn) error {
		if !f.isAvailable(&t.Session, pool) {
			return ErrNotManager
		}
		t.Exec(`INSERT INTO fleets (pool, node, status) VALUES ($1, $2, $3)
			ON CONFLICT (pool) DO UPDATE SET node = $2`, pool, f.core.node, []byte{})
		fleet = loadFleet(&t.Session, pool)
		fleet.Instances = loadInstances(&t.Session, pool)
		assignments = loadAssignments(&t.Session, pool, assignmentOpen)
		return nil
	})
	return fleet, assignments, err
}

func (f *Fleets) isAvailable(s *store.Session, pool string) bool {
	managedElsewhere := s.Exists(`SELECT 1 FROM fleets f JOIN leases l ON l.node = f.node
		WHERE pool = $1 AND f.node != $2 AND ends > 0`, pool, f.core.node)
	return !managedElsewhere && eligibilityFor(f.core.readSnapshot(s), pool).mayManage
}

// Leave lets another node take a fleet at once.
func (f *Fleets) Leave(pool string) error {
	return f.core.write(func(t *txn) error {
		if t.Count(`UPDATE fleets SET node = '' WHERE pool = $1 AND node = $2 AND node != ''`, pool, f.core.node) > 0 {
			t.wakeFleet(pool)
		}
		return nil
	})
}

// Manage runs one turn of a fleet's manager, in a transaction. It may call turn more than once, and only the last counts.
func (f *Fleets) Manage(pool string, turn func(Turn)) error {
	return f.core.write(func(t *txn) error {
		s := t.readSnapshot()
		may := eligibilityFor(s, pool)
		if !may.mayManage || !t.Exists(`SELECT 1 FROM fleets WHERE pool = $1 AND node = $2`, pool, f.core.node) {
			return ErrNotManager
		}
		turn(Turn{t: t, snapshot: s, pool: pool, mayClaim: may.mayClaim && t.HasSpace})
		return nil
	})
}

// Backlog is the jobs that would start if their fleet had more slots.
type Backlog struct {
	Jobs int
	Pool placement.Pool
}

// Backlog returns a fleet's. Unlike the demand that its manager plans for, that does not end at the pool's slots.
func (f *Fleets) Backlog(pool string) (Backlog, error) {
	s := f.core.readSnapshot(f.core.Store.Read())
	backlog := Backlog{Pool: s.Pools[pool]}
	if backlog.Pool.Paused {
		return backlog, s.session.Err()
	}
	for name, count := range countWaiting(s.session, pool, backlog.Pool.Slots) {
		s.readTerms(name)
		if owner := s.Owners[name]; owner.Slots > 0 {
			count = min(count, max(0, owner.Slots-owner.Running))
		}
		backlog.Jobs += count
	}
	return backlog, s.session.Err()
}

// countWaiting counts a pool's ready jobs, by owner. It adds the members that an array holds back, if that array's
// parallel is no lower than the pool's slots, as it is by default.
func countWaiting(s *store.Session, pool string, slots int) map[string]int {
	counts := map[string]int{}
	for row := range s.Rows(`SELECT owner, COUNT(*) FROM jobs {{indexedBy "jobs_ready"}} WHERE pool = $1 AND `+isReady+` GROUP BY owner`, pool) {
		var owner string
		var count int
		row.Scan(&owner, &count)
		counts[owner] = count
	}
	arrays := loadJobs(s, `WHERE j.seq IN (SELECT seq FROM jobs {{indexedBy "jobs_by_state"}}
		WHERE id IS NOT NULL AND state IN (2, 6) AND size > 0 AND pool = $1 AND waits = 0 AND due = 0
			AND held = 0 AND job_group = '')`, pool)
	for _, array := range arrays {
		if int(array.Options.Parallel) < slots {
			continue
		}
		var unreleased int
		s.Get(`SELECT COUNT(*) FROM `+unreleasedMembers, array.seq, array.lastSeq()).Scan(&unreleased)
		counts[array.Owner] += unreleased
	}
	return counts
}
