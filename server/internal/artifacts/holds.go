package artifacts

import (
	"context"
	"sync"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/queue"
)

// presencePeriod is how often a holding reader looks for further nodes to tell. It is well within [job.HoldTimeout].
const presencePeriod = 10 * time.Second

// Holds knows which jobs with hold_output have their reader present. Such a job waits for that reader, and does not
// overwrite output that it has not read.
//
// One reader counts for all the attempts of a job and all the members of an array, though it reads one at a time.
type Holds struct {
	jobs  *queue.Jobs
	peers *cluster.Peers

	mu     sync.Mutex       // guards byRoot, and each hold's references
	byRoot map[string]*hold // by [queue.Job.Root]
}

// Holdable is the part of a [worker.Attempt] that is told of its reader.
type Holdable interface {
	Hold() (release func())
}

// hold is the readers and the running attempts of one job or array.
type hold struct {
	references int

	mu      sync.Mutex // guards the rest
	readers int
	// reached is the index of the member that the reader has got to.
	reached int64
	// attempts has what releases each attempt, or nil while it is not held.
	attempts map[Holdable]func()
}

// NewHolds returns one with no readers.
func NewHolds(config Config) *Holds {
	return &Holds{jobs: config.Queue.Jobs, peers: config.Peers, byRoot: map[string]*hold{}}
}

// Hold counts the caller as a job's reader, until release is called.
func (hs *Holds) Hold(ctx context.Context, j queue.Job) (release func()) {
	if !j.Options.HoldOutput {
		return func() {}
	}
	hs.update(j.Root, +1, func(h *hold) { h.readers++ })
	ctx, cancel := context.WithCancel(ctx)
	if !cluster.Relayed(ctx) {
		go hs.holdElsewhere(ctx, j)
	}
	return func() {
		cancel()
		hs.update(j.Root, -1, func(h *hold) { h.readers-- })
	}
}

// Reach says that the reader of an array has had all the members before this one.
func (hs *Holds) Reach(member queue.Job) {
	hs.update(member.Root, 0, func(h *hold) { h.reached = member.Member.Index })
}

// Attach keeps a job's running attempt told of its reader, until detach is called.
func (hs *Holds) Attach(j queue.Job, attempt Holdable) (detach func()) {
	if !j.Options.HoldOutput {
		return func() {}
	}
	hs.update(j.Root, +1, func(h *hold) { h.attempts[attempt] = nil })
	return func() {
		hs.update(j.Root, -1, func(h *hold) { delete(h.attempts, attempt) })
	}
}

// awaits reports whether a job's reader is present, and has yet to get past the job.
func (hs *Holds) awaits(j queue.Job) bool {
	var awaited bool
	hs.update(j.Root, 0, func(h *hold) {
		awaited = h.readers > 0 && (!j.IsMember() || h.reached <= j.Member.Index)
	})
	return awaited
}

// update adds to a hold's references, applies a change, and then holds or releases its attempts to match.
func (hs *Holds) update(root string, references int, change func(*hold)) {
	h := hs.reference(root, references)
	h.mu.Lock()
	defer h.mu.Unlock()
	change(h)
	for attempt, release := range h.attempts {
		switch {
		case h.readers > 0 && release == nil:
			h.attempts[attempt] = attempt.Hold()
		case h.readers == 0 && release != nil:
			release()
			h.attempts[attempt] = nil
		}
	}
}

// reference returns a job's hold, which is forgotten once it has no references.
func (hs *Holds) reference(root string, count int) *hold {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.byRoot[root]
	if h == nil {
		h = &hold{attempts: map[Holdable]func(){}}
		hs.byRoot[root] = h
	}
	h.references += count
	if h.references == 0 {
		delete(hs.byRoot, root)
	}
	return h
}

// holdElsewhere counts a reader as present on the other nodes that run a job or its members, until ctx ends.
func (hs *Holds) holdElsewhere(ctx context.Context, j queue.Job) {
	var calls sync.WaitGroup
	defer calls.Wait()
	var open sync.Map // of the nodes that have a call open
	ticks := time.Tick(presencePeriod)
	for {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		nodes, _ := hs.jobs.NodesOf(j) // the next tick tries again
		for _, node := range nodes {
			_, isOpen := open.LoadOrStore(node, true)
			if isOpen || !hs.peers.IsOther(node) {
				continue
			}
			calls.Go(func() {
				defer open.Delete(node)
				if peer, err := hs.peers.Find(ctx, node); err == nil {
					_, _ = peer.Jobs.WaitJob(ctx, &jobv1.WaitJobRequest{Id: j.ID, Hold: true})
				}
			})
		}
	}
}
