package scheduler

import (
	"context"
	"crypto/tls"
	"slices"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/depot"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// NodeConfig makes a scheduler one of a cluster's.
type NodeConfig struct {
	Database *store.Postgres
	Archive  *archive.Archive // or nil
	// TLS and Secret are for calling the other nodes.
	TLS    *tls.Config
	Secret string

	Name, Identity, Address, Version string
}

// join starts this node's part in the cluster.
func (s *Scheduler) join(node *NodeConfig) error {
	settings := s.config.Policy().Config
	s.Queue.Node, s.Queue.Identity, s.Peers = node.Name, node.Identity, cluster.NewPeers(s.Queue, node.Secret, node.TLS)
	s.shared = &depot.Shared{Files: s.config.Files, Queue: s.Queue, Peers: s.Peers, Archive: node.Archive, Account: s.accountOf}
	s.member = cluster.New(s.Queue, cluster.Config{Lease: time.Duration(settings.Lease), Offer: s.offer, Logger: s.config.Logger})
	if s.Depot = s.shared; s.config.Worker != nil {
		s.unsettled = make(chan struct{}, 1)
	}
	if err := s.shared.Open(settings.StateDir); err != nil {
		return err
	} else if err := s.member.Join(); err != nil {
		return err
	}
	s.tasks.Go(func() {
		if err := s.member.Run(s.closed); err != nil {
			s.replaced <- err
		}
	})
	s.tasks.Go(func() { node.Database.Listen(s.closed, s.member.Hear) })
	if s.config.Worker != nil {
		s.tasks.Go(s.keepSettling)
	}
	return nil
}

func (s *Scheduler) offer() *jobv1.Node {
	p, node := s.config.Policy(), s.config.Node
	offer := &jobv1.Node{Name: node.Name, Address: node.Address, Version: node.Version}
	if s.config.Worker == nil {
		return offer
	}
	offer.Worker, offer.Pools, offer.Labels = true, p.Config.OwnPools(), p.Config.NodeLabels()
	offer.Labels[queue.NodeLabel], offer.Cpus, offer.MemoryBytes = node.Name, p.Capacity.CPUs, p.Capacity.MemoryBytes
	offer.Gpus, offer.Runtimes, offer.BridgeProblem = p.Runtimes.GPUs(), p.Runtimes.Describe(), p.BridgeProblem()
	offer.Cgroups, offer.Tracing, offer.IoLimits = p.Host.Cgroups, p.Host.Tracing == nil, p.Host.IOLimit == nil
	offer.Warnings = slices.Concat(p.Warnings, p.Runtimes.Warnings())
	return offer
}

// Serving reports whether calls can be expected to work, and to go on working.
func (s *Scheduler) Serving() bool {
	inTouch := true
	if s.member != nil {
		inTouch, _ = s.member.InTouch()
	}
	return inTouch && !s.draining()
}

// Replaced gets an error if another node takes this one's name. The cluster has then given up on all that runs here.
func (s *Scheduler) Replaced() <-chan error { return s.replaced }

// adopt makes the runs those of the jobs that the store says this node has.
func (s *Scheduler) adopt(jobs []queue.Job) {
	own := map[worker.ID]queue.Job{}
	for _, job := range jobs {
		own[attemptID(job, job.Attempt())] = job
	}
	for _, value := range s.runs.Range {
		if r := value.(*run); !own[attemptID(r.job, r.job.Attempt())].SameClaim(r.job) {
			r.disowned.Store(true)
			r.askStop(0)
		}
	}
	for _, job := range jobs {
		if r, ok := s.runs.Load(job.GetId()); (!ok || !r.(*run).job.SameClaim(job)) && !s.draining() {
			s.begin(job, s.resume)
		}
	}
	if s.member == nil || s.config.Worker == nil {
		return
	}
	for _, attempt := range s.config.Worker.Running() {
		if _, ok := own[attempt.ID()]; !ok {
			s.tasks.Go(func() { s.killStray(attempt) })
		}
	}
	signal(s.unsettled)
}

func (s *Scheduler) killStray(attempt *worker.Attempt) {
	if _, err := attempt.Stop(s.closed, 0); err == nil {
		s.config.Logger.Warn("killed an attempt that the cluster has given up on", "attempt", attempt.ID())
	}
	signal(s.unsettled)
}

// awaitLease returns the deadline for a job that is about to start, once this node has a lease. It is
// the zero time for one that has none.
func (s *Scheduler) awaitLease(ctx context.Context, r *run) (time.Time, error) {
	for s.member != nil {
		deadline, renewed := s.member.Deadline()
		switch { // the claim is checked second, since it is given up before a new lease is shown
		case r.disowned.Load() || ctx.Err() != nil:
			return deadline, errInterrupted
		case worker.LeaseLeft(deadline) > 0 && r.job.Leased():
			return deadline, nil
		case worker.LeaseLeft(deadline) > 0:
			return time.Time{}, nil
		}
		select {
		case <-renewed:
		case <-ctx.Done():
		}
	}
	return time.Time{}, nil
}

// passLeases has an attempt's shim hold each new deadline.
func (s *Scheduler) passLeases(r *run, attempt *worker.Attempt) {
	for {
		deadline, renewed := s.member.Deadline()
		if r.disowned.Load() {
			return
		}
		attempt.Renew(deadline)
		select {
		case <-renewed:
		case <-attempt.Done():
			return
		case <-s.closed.Done():
			return
		}
	}
}
