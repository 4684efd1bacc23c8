package cluster

import (
	"context"
	"sync/atomic"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

// Standalone is the [Membership] of a server that is in no cluster. It is the only host, and its lease is endless.
type Standalone struct {
	offer   func() *jobv1.Node
	leaving atomic.Bool
}

// NewStandalone takes a function that returns the host's CPUs, memory, GPUs and labels. It is called at each dispatch.
func NewStandalone(offer func() *jobv1.Node) *Standalone { return &Standalone{offer: offer} }

// Name implements [Membership].
func (*Standalone) Name() string { return "" }

// Join implements [Membership].
func (*Standalone) Join(workload Workload) error {
	return workload.Write(func(tx *store.Tx) error {
		workload.Restarted(tx)
		return nil
	})
}

// Run implements [Membership]. It returns at once, since nothing can take this server's place.
func (*Standalone) Run(context.Context) error { return nil }

// Leave implements [Membership].
func (s *Standalone) Leave() { s.leaving.Store(true) }

// Standing implements [Membership].
func (s *Standalone) Standing() Standing {
	return Standing{InTouch: true, Steady: true, Leaving: s.leaving.Load()}
}

// Lease implements [Membership].
func (*Standalone) Lease() Lease { return Lease{Endless: true} }

// HoldsName implements [Membership].
func (*Standalone) HoldsName(*store.Session) bool { return true }

// Hosts implements [Membership].
func (s *Standalone) Hosts(session *store.Session, query HostQuery) ([]Host, bool) {
	h := Host{Offer: newOffer(s.offer()), Open: !s.leaving.Load(), Standalone: true}
	if query != OffersOnly {
		session.Get(`SELECT running, millicpus, memory FROM loads WHERE node = ''`).
			Scan(&h.Running, &h.Reserved.MilliCPUs, &h.Reserved.Memory)
	}
	return []Host{h}, true
}
