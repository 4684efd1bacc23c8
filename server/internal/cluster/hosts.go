package cluster

import (
	"cmp"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// Hosts implements [Membership].
func (m *Member) Hosts(s *store.Session, wanted HostQuery) ([]Host, bool) {
	query := `SELECT name, offered, drained = 0 AND ready > (SELECT {{now}}) AND (name != $1 OR identity = $2),
			running, millicpus, memory
		FROM nodes JOIN leases l ON l.node = name JOIN loads d ON d.node = name
		WHERE identity != ''`
	if wanted == OwnHost {
		query += ` AND name = $1`
	}
	var hosts []Host
	versions := map[string]int64{}
	for row := range s.Rows(query+` ORDER BY name`, m.config.Name, m.config.Identity) {
		var h Host
		var version int64
		row.Scan(&h.Name, &version, &h.Open, &h.Running, &h.Reserved.MilliCPUs, &h.Reserved.Memory)
		if h.Name == m.config.Name && m.leaving.Load() {
			h.Open = false
		}
		hosts = append(hosts, h)
		versions[h.Name] = version
	}

	offers := m.offers.get(s, versions)
	for i, h := range hosts {
		hosts[i].Offer = cmp.Or(offers[h.Name].offer, noOffer)
	}
	return hosts, wanted != OwnHost
}

// noOffer stands in for an offer that is damaged. It has no pools, so its node is given no jobs.
var noOffer = &Offer{}

// offerCache keeps the nodes' offers, so that each is decoded once and not at every dispatch.
type offerCache struct {
	byNode atomic.Pointer[map[string]cachedOffer] // a map is never changed once it is stored
}

// cachedOffer is a node's decoded offer.
type cachedOffer struct {
	offer *Offer
	// version is the time at which it was offered.
	version int64
}

// get returns the offers by node. It reads the table only if the cache lacks one of the versions.
func (c *offerCache) get(s *store.Session, versions map[string]int64) map[string]cachedOffer {
	var cached map[string]cachedOffer
	if latest := c.byNode.Load(); latest != nil {
		cached = *latest
	}
	for node, version := range versions {
		if cached[node].version != version {
			return c.refresh(s, cached)
		}
	}
	return cached
}

// refresh reads all the nodes' offers, and decodes those whose version differs from the cached one.
func (c *offerCache) refresh(s *store.Session, cached map[string]cachedOffer) map[string]cachedOffer {
	offers := map[string]cachedOffer{}
	for row := range s.Rows(`SELECT name, offered, offer FROM nodes`) {
		var name string
		var version int64
		var data []byte
		row.Scan(&name, &version, &data)
		offers[name] = cached[name]
		node := &jobv1.Node{}
		if cached[name].version != version && proto.Unmarshal(data, node) == nil {
			offers[name] = cachedOffer{offer: newOffer(node), version: version}
		}
	}
	if s.Err() == nil {
		c.byNode.Store(&offers)
	}
	return offers
}
