package queue

import (
	"math"
	"time"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placement"
	"github.com/jobd/jobd/server/internal/store"
)

// firstPage is how many of a lane's jobs are read at first. Each later page is three times all that came before it.
const firstPage = 16

// snapshot reads a [placement.Snapshot] from the store, as far as placement asks for it.
type snapshot struct {
	placement.Snapshot
	session *store.Session
	core    *core
	rules   Rules
	// offered has, by pool, the seq of the job that was last shown to a consumer.
	offered map[string]int64

	ownHostRead bool
	termsRead   map[string]bool // by owner
}

// emptySnapshot has only the pools' rules.
func (c *core) emptySnapshot(session *store.Session) *snapshot {
	s := &snapshot{
		session:   session,
		core:      c,
		rules:     c.Rules(),
		offered:   map[string]int64{},
		termsRead: map[string]bool{},
	}
	s.Node = c.node
	s.Now = c.now()
	s.HalfLife = s.rules.HalfLife
	s.DiskFull = !c.Store.HasSpace()
	s.Pools = map[string]placement.Pool{}
	s.Owners = map[string]placement.Owner{}
	for name, rules := range s.rules.Pools {
		s.Pools[name] = placement.Pool{
			Scope:      placement.Scope{Limits: rules.Limits},
			Kind:       rules.Kind,
			Fleet:      rules.Fleet,
			Configured: true,
		}
	}
	return s
}

// readSnapshot has the pools, the owners' loads and the lanes' keys. It has no job and no host yet.
func (c *core) readSnapshot(session *store.Session) *snapshot {
	s := c.emptySnapshot(session)
	s.readPools()
	s.readDemands()
	return s
}

// readPools applies what admins have changed through the API.
func (s *snapshot) readPools() {
	for row := range s.session.Rows(`SELECT name, paused, restored, slots, config_slots, head FROM pools`) {
		var name string
		var paused, restored bool
		var slots, configSlots int
		var offered int64
		row.Scan(&name, &paused, &restored, &slots, &configSlots, &offered)
		p, configured := s.Pools[name]
		if !configured {
			continue
		}
		p.Paused = paused
		p.Restored = restored
		if p.Slots == configSlots { // a resize holds until the config's own number changes
			p.Slots = slots
		}
		s.Pools[name] = p
		s.offered[name] = offered
	}
}

// readDemands adds up the jobs that have not ended by pool and by owner, and makes a lane for each kind that is queued.
func (s *snapshot) readDemands() {
	const query = `SELECT owner, pool, needs, reserves, queued, running, millicpus, memory FROM demands WHERE queued + running > 0`
	for row := range s.session.Rows(query) {
		var key placement.LaneKey
		var d demand
		row.Scan(&key.Owner, &key.Pool, &key.Needs, &key.Class, &d.queued, &d.running, &d.reserved.MilliCPUs, &d.reserved.Memory)

		p := s.Pools[key.Pool]
		p.Scope = d.addedTo(p.Scope)
		p.Queued += d.queued
		if key.Class != placement.ReservesNothing {
			p.Reserving += d.running
		}
		s.Pools[key.Pool] = p
		s.Owners[key.Owner] = placement.Owner{Scope: d.addedTo(s.Owners[key.Owner].Scope)}
		if d.queued > 0 {
			s.Lanes = append(s.Lanes, placement.Lane{Key: key})
		}
	}
}

func (d demand) addedTo(scope placement.Scope) placement.Scope {
	scope.Running += d.running
	scope.Reserved = scope.Reserved.Plus(d.reserved)
	return scope
}

// readTerms gives an owner their terms.
func (s *snapshot) readTerms(name string) {
	if s.termsRead[name] {
		return
	}
	s.termsRead[name] = true
	terms, err := s.rules.Owner(s.session, name)
	s.session.Fail(err)
	owner := s.Owners[name]
	owner.Limits = terms.Limits
	owner.Rights = terms.Rights
	if terms.TotalDisk > 0 {
		owner.KeptDisk = keptBy(s.session, name)
	}
	s.Owners[name] = owner
}

// readTimed reads the running jobs that have a timeout.
func (s *snapshot) readTimed() {
	const query = `SELECT owner, pool, node, millicpus, memory, gpus, deadline FROM jobs {{indexedBy "jobs_timed"}}
		WHERE deadline > 0 ORDER BY deadline`
	s.Timed = []placement.Timed{}
	for row := range s.session.Rows(query) {
		var j placement.Timed
		var deadline int64
		row.Scan(&j.Owner, &j.Pool, &j.Host, &j.Size.Resources.MilliCPUs, &j.Size.Resources.Memory, &j.Size.GPUs, &deadline)
		j.Deadline = time.Unix(0, deadline)
		s.Timed = append(s.Timed, j)
	}
}

// readJobs adds the next page to a lane.
func (s *snapshot) readJobs(more placement.MoreJobs) {
	lane := &s.Lanes[more.Lane]
	after := placement.Job{Lift: math.MaxInt64}
	if len(lane.Jobs) > 0 {
		after = lane.Jobs[len(lane.Jobs)-1]
	}
	known := len(lane.Jobs)
	limit := max(firstPage, 3*known)
	rows := s.session.Rows(`SELECT seq, lift, priority, millicpus, memory, gpus, unreserved_memory, timeout, promised
		FROM jobs {{indexedBy "jobs_ready"}}
		WHERE pool = $1 AND owner = $2 AND needs = $3 AND reserves = $4 AND `+isReady+`
			AND gpus <= $5 AND millicpus <= $6 AND memory <= $7
			AND lift <= $8 AND (lift < $8 OR priority < $9 OR (priority = $9 AND seq > $10))
		ORDER BY lift DESC, priority DESC, seq LIMIT $11`,
		lane.Key.Pool, lane.Key.Owner, lane.Key.Needs, int(lane.Key.Class),
		more.Largest.GPUs, more.Largest.Resources.MilliCPUs, more.Largest.Resources.Memory,
		after.Lift, after.Priority, after.Seq, limit)
	for row := range rows {
		var j placement.Job
		row.Scan(&j.Seq, &j.Lift, &j.Priority, &j.Size.Resources.MilliCPUs, &j.Size.Resources.Memory, &j.Size.GPUs,
			&j.UnreservedMemory, &j.Timeout, &j.Promised)
		lane.Jobs = append(lane.Jobs, j)
	}
	lane.Complete = len(lane.Jobs)-known < limit
	if len(lane.Jobs) > 0 {
		s.readTerms(lane.Key.Owner)
	}
}

// readHosts replaces the snapshot's hosts. It reads their free GPUs only if some job wants one.
func (s *snapshot) readHosts(query cluster.HostQuery) {
	hosts, all := s.core.Membership.Hosts(s.session, query)
	s.ownHostRead = true
	s.AllHosts = all
	s.Hosts = make([]placement.Host, len(hosts))
	for i, h := range hosts {
		s.Hosts[i] = placement.Host{
			Scope: placement.Scope{
				Limits:   placement.Limits{Capacity: job.NewResources(h.Offer.GetCpus(), h.Offer.GetMemoryBytes())},
				Running:  h.Running,
				Reserved: h.Reserved,
			},
			Pressure:   s.pressureOf(h, query),
			Name:       h.Name,
			Open:       h.Open,
			Pools:      h.Offer.GetPools(),
			Features:   h.Offer.Features,
			GPUs:       len(h.Offer.GetGpus()),
			Standalone: h.Standalone,
		}
	}
	if all && s.WantsGPUs() {
		s.readFreeGPUs(hosts)
	}
}

// pressureOf returns this node's own measurements, or what another has last offered.
func (s *snapshot) pressureOf(h cluster.Host, query cluster.HostQuery) placement.Pressure {
	pressure := h.Offer.GetPressure()
	if h.Name == s.Node && query != cluster.OffersOnly {
		pressure = s.core.listener.Pressure()
	}
	return placement.Pressure{
		Unreserved:   pressure.GetUnreservedMemoryBytes(),
		UnreservedBy: pressure.GetUserMemoryBytes(),
		DiskFull:     pressure.GetDiskFull(),
		Fillers:      pressure.GetFillers(),
	}
}

// readFreeGPUs gives each host the GPUs that no running job has.
func (s *snapshot) readFreeGPUs(hosts []cluster.Host) {
	type gpu struct{ node, name string }
	taken := map[gpu]bool{}
	for row := range s.session.Rows(`SELECT node, name FROM taken_gpus`) {
		var g gpu
		row.Scan(&g.node, &g.name)
		taken[g] = true
	}
	for i, h := range hosts {
		for _, name := range h.Offer.GetGpus() {
			if !taken[gpu{h.Name, name}] {
				s.Hosts[i].FreeGPUs = append(s.Hosts[i].FreeGPUs, name)
			}
		}
	}
}

// decide calls a function of package placement, and reads what that lacks, until it has an answer.
// After an error of the session it returns the zero value.
func decide[T any](s *snapshot, function func(*placement.Snapshot) (T, *placement.Missing)) T {
	for s.session.Err() == nil {
		answer, missing := function(&s.Snapshot)
		if missing == nil {
			return answer
		}
		if missing.Hosts {
			query := cluster.OwnHost // which is often enough
			if s.ownHostRead {
				query = cluster.AllHosts
			}
			s.readHosts(query)
		}
		if missing.Histories {
			s.Histories = loadHistories(s.session)
		}
		if missing.Timed {
			s.readTimed()
		}
		for _, more := range missing.Lanes {
			s.readJobs(more)
		}
	}
	var none T
	return none
}

// turns is [placement.Turns].
func (s *snapshot) turns(pool string, limit int) []placement.Turn {
	return decide(s, func(known *placement.Snapshot) ([]placement.Turn, *placement.Missing) {
		return placement.Turns(known, pool, limit)
	})
}
