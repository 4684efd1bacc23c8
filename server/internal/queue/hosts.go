package queue

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// host is a node that runs jobs, or a server that is on its own.
type host struct {
	scope
	*offer
	name string
	open bool // it takes jobs now
	gpus gpuStock
}

func (h *host) title() string {
	if h.name == "" {
		return "the host"
	}
	return "the node " + h.name
}

// holds reports whether a job could ever run there. With no other host, one that has become too large goes in alone.
func (h *host) holds(job candidate) bool {
	return job.gpus <= len(h.GetGpus()) && (h.name == "" || h.room.Holds(job.reserve))
}

// level returns how many whole jobs it has for each CPU.
func (h *host) level() int64 { return int64(h.running) * 1000 / max(1000, h.room.MilliCPUs) }

// strain returns how many times over a job would fill it.
func (h *host) strain(job candidate) float64 {
	share := func(used, room int64) float64 { return float64(used) / float64(max(1, room)) }
	used, gpus := h.reserved.plus(job.reserve), int64(len(h.GetGpus()))
	strain := max(share(used.MilliCPUs, h.room.MilliCPUs), share(used.Memory, h.room.Memory))
	if job.gpus > 0 {
		return max(strain, share(gpus+int64(job.gpus-h.gpus.spare), gpus))
	}
	return strain
}

func totalRoom(hosts []*host) (room Amount) {
	for _, h := range hosts {
		room = room.plus(h.room)
	}
	return room
}

func (b *board) alone() bool { return b.queue.Node == "" }

func (b *board) self() *host {
	return b.hosts[slices.IndexFunc(b.hosts, func(h *host) bool { return h.name == b.queue.Node })]
}

// hostsFor returns those that have what a job needs: all, or else only those that take jobs now.
func (b *board) hostsFor(pool string, needs Needs, all bool) []*host {
	hosts := slices.DeleteFunc(slices.Clone(b.allHosts()), func(h *host) bool {
		return !all && !h.open || !b.alone() && !slices.Contains(h.GetPools(), pool)
	})
	if b.alone() {
		needs = needs.labels()
	}
	for _, line := range needs.lines() {
		var having []*host
		for thing := range strings.SplitSeq(line, "\t") {
			for _, h := range hosts {
				if h.has[thing] && !slices.Contains(having, h) {
					having = append(having, h)
				}
			}
			if len(having) > 0 && !all {
				break
			}
		}
		hosts = having
	}
	return hosts
}

func (b *board) allHosts() []*host {
	if b.wide {
		return b.hosts
	}
	if b.wide = true; b.hosts != nil {
		b.readNodes(`name != $1`)
		slices.SortFunc(b.hosts, func(a, b *host) int { return strings.Compare(a.name, b.name) }) // so that all the nodes break ties alike
	} else if !b.alone() {
		b.readNodes(`$1 != ''`)
	} else {
		h := &host{scope: scope{room: b.rules.Host}, offer: newOffer(&jobv1.Node{Gpus: b.rules.GPUs, Labels: b.rules.Labels}, 0), open: !b.rules.Closed}
		if b.hosts = append(b.hosts, h); b.pools != nil {
			b.Get(`SELECT millicpus, memory FROM loads WHERE node = ''`).Scan(&h.reserved.MilliCPUs, &h.reserved.Memory)
		}
	}
	if b.wantsGPUs {
		b.readGPUs(b.hosts)
	}
	return b.hosts
}

// readNodes adds the workers that meet a condition on this node's name.
func (b *board) readNodes(condition string) {
	b.hosts = append([]*host{}, b.hosts...)
	first, stale := len(b.hosts), false
	for row := range b.Rows(`SELECT name, offered, drained = 0 AND ready > (SELECT {{now}}) AND (name != $1 OR identity = $2), running, millicpus, memory
		FROM nodes JOIN leases l ON l.node = name JOIN loads d ON d.node = name WHERE identity != '' AND `+condition+` ORDER BY name`, b.queue.Node, b.queue.Identity) {
		h := &host{}
		var time int64
		row.Scan(&h.name, &time, &h.open, &h.running, &h.reserved.MilliCPUs, &h.reserved.Memory)
		b.hosts, stale = append(b.hosts, h), stale || b.queue.offerOf(h.name).time != time
	}
	if stale {
		b.readOffers()
	}
	for _, h := range b.hosts[first:] {
		h.offer = b.queue.offerOf(h.name)
		h.room, h.open = NewAmount(h.GetCpus(), h.GetMemoryBytes()), h.open && (!b.rules.Closed || h.name != b.queue.Node)
	}
}

// readOffers keeps them for as long as none changes. One that is damaged has no pools.
func (b *board) readOffers() {
	offers := map[string]*offer{}
	for row := range b.Rows(`SELECT name, offered, offer FROM nodes`) {
		var name string
		var time int64
		var data []byte
		node := &jobv1.Node{}
		row.Scan(&name, &time, &data)
		if offers[name] = b.queue.offerOf(name); offers[name].time != time && proto.Unmarshal(data, node) == nil {
			offers[name] = newOffer(node, time)
		}
	}
	if b.Err() == nil {
		b.queue.offers.Store(&offers)
	}
}

var noOffer = &offer{}

func (q *Queue) offerOf(name string) *offer {
	if offers := q.offers.Load(); offers != nil && (*offers)[name] != nil {
		return (*offers)[name]
	}
	return noOffer
}
