package queue

import (
	"cmp"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// These repeat the conditions of partial indexes, to the letter.
const (
	isReady       = `state = 6 AND waits = 0 AND due = 0 AND size = 0`
	selectRunning = `SELECT seq FROM jobs INDEXED BY jobs_running WHERE state < 4 AND size = 0`
)

// scope is the host, a pool or a user: something that running jobs take a share of.
type scope struct {
	most            int // running jobs; 0 is unlimited
	room, reserved  Amount
	running, queued int
	// saving is whether the room that comes free is kept for a job that is waiting for it.
	saving bool
}

func (s *scope) full() bool { return s.most > 0 && s.running >= s.most }

type poolScope struct {
	scope
	known, external, paused bool
	head                    int64
}

// board is how all the scopes stand.
type board struct {
	rules Rules
	host  scope
	pools map[string]*poolScope
	users map[string]*scope
	// lanes has two or three for each owner with something queued in a pool.
	lanes []lane
	gpus  gpuStock
}

// laneKind is a value of jobs.reserves.
type laneKind int

const (
	wantsNothing laneKind = iota
	wantsRoom
	wantsGPUs // and perhaps room
)

// lane is those of one owner's ready jobs in one pool that are of one kind. Whatever holds up the
// first holds up the rest, so a long queue costs no more than a short one.
type lane struct {
	pool, owner string
	kind        laneKind

	seq      int64 // of the first
	priority int
	reserve  Amount
	gpus     int
}

func compareLanes(a, b lane) int { return cmp.Or(b.priority-a.priority, cmp.Compare(a.seq, b.seq)) }

// look finds the lane's first job, and reports whether there is one. It passes over those that want
// more GPUs than the host now has, since they would hold up the rest for good.
func (b *board) look(s *store.Session, l *lane) bool {
	return s.Get(`SELECT seq, priority, millicpus, memory, gpus FROM jobs INDEXED BY jobs_ready WHERE pool = $1 AND owner = $2 AND reserves = $3 AND `+isReady+`
		AND gpus <= $4 ORDER BY priority DESC, seq LIMIT 1`, l.pool, l.owner, int(l.kind), len(b.rules.GPUs)).
		Scan(&l.seq, &l.priority, &l.reserve.MilliCPUs, &l.reserve.Memory, &l.gpus)
}

func readBoard(s *store.Session, rules Rules) *board {
	b := &board{rules: rules, host: scope{room: rules.Host}, pools: map[string]*poolScope{}, users: map[string]*scope{}}
	for name, pool := range rules.Pools {
		b.pools[name] = &poolScope{scope: scope{most: pool.Slots, room: pool.Room}, known: true, external: pool.External}
	}
	for row := range s.Rows(`SELECT name, paused, slots, config_slots, head FROM pools`) {
		var name string
		var stored poolScope
		var configSlots int
		row.Scan(&name, &stored.paused, &stored.most, &configSlots, &stored.head)
		if pool := b.pools[name]; pool != nil {
			if pool.paused, pool.head = stored.paused, stored.head; pool.most == configSlots {
				pool.most = stored.most
			}
		}
	}
	for row := range s.Rows(`SELECT owner, pool, queued, running, millicpus, memory, want_gpus FROM loads WHERE queued + running > 0`) {
		var owner, pool string
		var load scope
		var wanting int
		row.Scan(&owner, &pool, &load.queued, &load.running, &load.reserved.MilliCPUs, &load.reserved.Memory, &wanting)
		b.pools[pool], b.users[owner] = cmp.Or(b.pools[pool], &poolScope{}), cmp.Or(b.users[owner], &scope{})
		for _, sum := range b.scopes(owner, pool) {
			sum.queued, sum.running, sum.reserved = sum.queued+load.queued, sum.running+load.running, sum.reserved.plus(load.reserved)
		}
		if load.queued > 0 {
			b.lanes = append(b.lanes, lane{pool: pool, owner: owner}, lane{pool: pool, owner: owner, kind: wantsRoom})
		}
		if wanting > 0 && len(rules.GPUs) > 0 {
			b.lanes, b.gpus.wanted = append(b.lanes, lane{pool: pool, owner: owner, kind: wantsGPUs}), true
		}
	}
	if b.gpus.wanted {
		b.gpus.read(s, rules.GPUs)
	}
	return b
}

// scopes returns those that a job is in, narrowest first.
func (b *board) scopes(owner, pool string) [3]*scope {
	return [...]*scope{b.users[owner], &b.pools[pool].scope, &b.host}
}

// loadUser gives a user's scope its bounds. That may read the store, so it is done only when needed.
func (b *board) loadUser(owner string) {
	rules := b.rules.User(owner)
	b.users[owner].most, b.users[owner].room = rules.MaxRunning, rules.Room
}

// open returns the lanes that have a job, and a slot for it, in the pools that are wanted.
func (b *board) open(s *store.Session, wanted func(name string, pool *poolScope) bool) (lanes []lane) {
	for _, l := range b.lanes {
		if pool := b.pools[l.pool]; pool.known && !pool.paused && !pool.full() && wanted(l.pool, pool) && b.look(s, &l) {
			if b.loadUser(l.owner); !b.users[l.owner].full() {
				lanes = append(lanes, l)
			}
		}
	}
	return lanes
}

// dispatch claims jobs in order of priority and then age, for as long as any fits.
func (t *txn) dispatch() {
	rules := t.Rules()
	if rules.Closed || !t.Roomy {
		return
	}
	b := readBoard(&t.Session, rules)
	lanes := b.open(&t.Session, func(_ string, pool *poolScope) bool { return !pool.external })
	for len(lanes) > 0 {
		first := slices.Index(lanes, slices.MinFunc(lanes, compareLanes))
		if b.take(lanes[first]) {
			j := load(&t.Session, lanes[first].seq)
			j.BootID = t.BootID
			t.claims.Add(1)
			t.move(&j, &jobv1.JobStatus{State: created, Gpus: t.assignGPUs(j, &b.gpus)})
			if t.After(func() { t.Listener.Claimed(j) }); b.look(&t.Session, &lanes[first]) {
				continue
			}
		}
		lanes = slices.Delete(lanes, first, first+1)
	}
}

// take reports whether a lane's first job may start, and counts it if so.
//
// A job that lacks only room is never starved. It holds its slot, and later jobs get none of the
// room in the widest scope that it does not fit, nor in the narrower ones. Jobs that reserve nothing
// go past it.
//
// GPUs come after the room of its owner and pool, which it then keeps, and before the host's. It sets aside
// as many as it wants, and until those are free it holds up only the jobs that want GPUs too.
func (b *board) take(l lane) bool {
	scopes := b.scopes(l.owner, l.pool)
	const host = len(scopes) - 1
	widest, ownRoom := -1, true
	for i, s := range scopes {
		if s.full() || l.kind != wantsNothing && s.saving || l.gpus > 0 && b.gpus.spare < 0 {
			return false
		} else if !s.room.admits(s.reserved, l.reserve) {
			widest, ownRoom = i, ownRoom && i == host
		}
	}
	fits, lacksGPUs := widest < 0, false
	if ownRoom && l.gpus > 0 {
		if b.gpus.spare -= l.gpus; b.gpus.spare < 0 {
			fits, lacksGPUs, widest = false, true, -1
		}
	}
	for i, s := range scopes {
		if s.running++; fits || lacksGPUs && i < host {
			s.reserved = s.reserved.plus(l.reserve)
		}
		s.saving = s.saving || i <= widest
	}
	return fits
}
