package queue

import (
	"cmp"
	"math"
	"slices"

	"github.com/jobd/jobd/server/internal/store"
)

// These repeat the conditions of partial indexes, to the letter.
const (
	isReady       = `state = 6 AND waits = 0 AND due = 0 AND size = 0`
	selectRunning = `SELECT seq FROM jobs {{indexedBy "jobs_running"}} WHERE state < 4 AND size = 0`
)

// scope is a host, a pool or a user: something that running jobs take a share of.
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
	known, external, fleet bool
	paused, restored       bool
	head                   int64
}

// board is how all the scopes stand.
type board struct {
	*store.Session
	queue *Queue
	rules Rules
	pools map[string]*poolScope
	users map[string]*scope
	// hosts is nil until they are needed. Until the board is wide, it has at most this node.
	hosts []*host
	wide  bool
	// lanes has those with something queued.
	lanes     []*lane
	wantsGPUs bool
}

// laneKind is a value of jobs.reserves.
type laneKind int

const (
	wantsNothing laneKind = iota
	wantsRoom
	wantsGPUs // and perhaps room
)

func kindOf(reserve Amount, gpus int) laneKind {
	if gpus > 0 {
		return wantsGPUs
	} else if reserve != (Amount{}) {
		return wantsRoom
	}
	return wantsNothing
}

// lane is those of one owner's ready jobs in one pool that have the same needs and are of one kind.
// Whatever holds up the first holds up the rest, so a long queue costs no more than a short one.
type lane struct {
	key        laneKey
	user, pool *scope
	hosts      []*host   // those that may take them now
	most       candidate // that any of those has

	page  []candidate
	after candidate // the last that was read
	read  int
	last  bool
}

func (j Job) lane() laneKey { return laneKey{j.GetOwner(), j.pool, j.needs, kindOf(j.reserve, j.gpus)} }

type candidate struct {
	seq      int64
	priority int
	reserve  Amount
	gpus     int
}

func (b *board) newLane(key laneKey) *lane {
	return &lane{
		key: key, user: b.users[key.owner], pool: &b.pools[key.pool].scope,
		most: candidate{reserve: Amount{math.MaxInt64, math.MaxInt64}, gpus: math.MaxInt}, after: candidate{priority: math.MaxInt},
	}
}

// match finds a lane's hosts, and reports whether it still has a job. It passes over those that want more
// than any of the hosts has, since they would hold up the rest for good.
func (b *board) match(l *lane) bool {
	l.hosts, l.most = b.hostsFor(l.key.pool, l.key.needs, false), candidate{}
	for _, h := range l.hosts {
		l.most.reserve, l.most.gpus = Amount{max(l.most.reserve.MilliCPUs, h.room.MilliCPUs), max(l.most.reserve.Memory, h.room.Memory)}, max(l.most.gpus, len(h.GetGpus()))
	}
	if b.alone() {
		l.most.reserve = Amount{math.MaxInt64, math.MaxInt64}
	}
	l.page = slices.DeleteFunc(l.page, func(c candidate) bool { return c.gpus > l.most.gpus || !l.most.reserve.Holds(c.reserve) })
	return len(l.hosts) > 0 && b.look(l)
}

func (l *lane) first() candidate { return l.page[0] }

func compareLanes(a, b *lane) int {
	return cmp.Or(b.first().priority-a.first().priority, cmp.Compare(a.first().seq, b.first().seq))
}

// look reports whether a lane has a first job, and reads on if it must.
func (b *board) look(l *lane) bool {
	if len(l.page) > 0 || l.last {
		return len(l.page) > 0
	}
	count := max(16, 3*l.read)
	for row := range b.Rows(`SELECT seq, priority, millicpus, memory, gpus FROM jobs {{indexedBy "jobs_ready"}} WHERE pool = $1 AND owner = $2 AND needs = $3 AND reserves = $4
		AND `+isReady+` AND gpus <= $5 AND millicpus <= $6 AND memory <= $7 AND priority <= $8 AND (priority < $8 OR seq > $9) ORDER BY priority DESC, seq LIMIT $10`,
		l.key.pool, l.key.owner, l.key.needs, int(l.key.kind), l.most.gpus, l.most.reserve.MilliCPUs, l.most.reserve.Memory, l.after.priority, l.after.seq, count) {
		var c candidate
		row.Scan(&c.seq, &c.priority, &c.reserve.MilliCPUs, &c.reserve.Memory, &c.gpus)
		l.page, l.after = append(l.page, c), c
	}
	l.read, l.last = l.read+len(l.page), len(l.page) < count
	return len(l.page) > 0
}

func (q *Queue) readBoard(s *store.Session) *board {
	b := &board{Session: s, queue: q, rules: q.Rules(), pools: map[string]*poolScope{}, users: map[string]*scope{}}
	for name, pool := range b.rules.Pools {
		b.pools[name] = &poolScope{scope: scope{most: pool.Slots, room: pool.Room}, known: true, external: pool.External, fleet: pool.Fleet}
	}
	for row := range s.Rows(`SELECT name, paused, restored, slots, config_slots, head FROM pools`) {
		var name string
		var stored poolScope
		var configSlots int
		row.Scan(&name, &stored.paused, &stored.restored, &stored.most, &configSlots, &stored.head)
		if pool := b.pools[name]; pool != nil {
			pool.paused, pool.restored, pool.head = stored.paused, stored.restored, stored.head
			if pool.most == configSlots {
				pool.most = stored.most
			}
		}
	}
	for row := range s.Rows(`SELECT owner, pool, needs, reserves, queued, running, millicpus, memory FROM demands WHERE queued + running > 0`) {
		var key laneKey
		var d demand
		row.Scan(&key.owner, &key.pool, &key.needs, &key.kind, &d.queued, &d.running, &d.reserved.MilliCPUs, &d.reserved.Memory)
		b.add(key, d)
	}
	return b
}

func (b *board) add(key laneKey, d demand) {
	b.pools[key.pool], b.users[key.owner] = cmp.Or(b.pools[key.pool], &poolScope{}), cmp.Or(b.users[key.owner], &scope{})
	for _, sum := range [...]*scope{b.users[key.owner], &b.pools[key.pool].scope} {
		sum.queued, sum.running, sum.reserved = sum.queued+d.queued, sum.running+d.running, sum.reserved.plus(d.reserved)
	}
	if d.queued > 0 {
		b.lanes, b.wantsGPUs = append(b.lanes, b.newLane(key)), b.wantsGPUs || key.kind == wantsGPUs
	}
}

// loadUser gives a user's scope its bounds. That may read the store, so it is done only when needed.
func (b *board) loadUser(owner string) {
	rules, err := b.rules.User(b.Session, owner)
	b.Fail(err)
	b.users[owner].most, b.users[owner].room = rules.MaxRunning, rules.Room
}

// open returns the lanes that have a job, and a slot for it, in the pools that are wanted.
func (b *board) open(wanted func(name string, pool *poolScope) bool) (lanes []*lane) {
	for _, l := range b.lanes {
		if pool := b.pools[l.key.pool]; pool.known && !pool.paused && !pool.full() && wanted(l.key.pool, pool) && b.look(l) {
			if b.loadUser(l.key.owner); !l.user.full() {
				lanes = append(lanes, l)
			}
		}
	}
	return lanes
}
