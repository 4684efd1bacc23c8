// Package queue keeps jobs in the store, and decides which of them runs next.
//
// All of its state is rows. A change, what follows from it, and the claims that it makes possible
// are one transaction, so a crash leaves nothing half done and a start has nothing to rebuild.
//
// In a cluster each node has a Queue on the one store, and claims only for itself.
//
//	   +------------------ repeated, as a new attempt ------------------+
//	   v                                                                |
//	QUEUED: waits for jobs, or its array -> is due -> is ready -> claimed or leased -> final
package queue

import (
	"errors"
	"sync/atomic"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/store"
)

var (
	// ErrNotFound is the error for a job that does not exist.
	ErrNotFound = errors.New("no such job")
	// ErrAmbiguous is the error for a prefix that several ids have.
	ErrAmbiguous = errors.New("more than one job's id starts with")
	// ErrTooMany is the error for a job whose owner has too many queued.
	ErrTooMany = errors.New("too many queued jobs")
	// ErrKeyTaken is the error for a key that the user gave to a different request.
	ErrKeyTaken = errors.New("the key is taken")
	// ErrState is the error for a change that a job's state does not allow.
	ErrState = errors.New("the job")
)

const (
	created  = jobv1.JobState_JOB_STATE_CREATED
	started  = jobv1.JobState_JOB_STATE_STARTED
	stopping = jobv1.JobState_JOB_STATE_STOPPING
	stopped  = jobv1.JobState_JOB_STATE_STOPPED
	failed   = jobv1.JobState_JOB_STATE_FAILED
	queued   = jobv1.JobState_JOB_STATE_QUEUED
)

// Rules say how much may run.
type Rules struct {
	// These are what a server that is on its own has. In a cluster the nodes' offers count.
	Host   Amount
	GPUs   []string
	Labels map[string]string

	Pools map[string]PoolRules
	// User may read the store, but only through the session that it is given.
	User func(s *store.Session, name string) (UserRules, error)
	// MaxQueued is how many jobs and members one user may have queued.
	MaxQueued int
	// Closed keeps this node from claiming.
	Closed bool
}

// PoolRules are one pool's.
type PoolRules struct {
	Slots int
	Room  Amount
	// External is whether its jobs wait for an outside consumer.
	External bool
	// Fleet is whether they wait for a [Turn] of its manager's.
	Fleet bool
	// MaxInstances is its fleet's, and FleetSlots how many jobs so many instances run.
	MaxInstances, FleetSlots int
}

// UserRules are one user's.
type UserRules struct {
	MaxRunning int // 0 is unlimited
	Room       Amount
}

// Listener hears of changes once they are on disk, in their order. It must not block.
type Listener interface {
	// Claimed says that a job has become CREATED, and is now the listener's to launch and report on.
	Claimed(Job)
	// Assigned lists all such jobs that have not ended. The listener may have missed some claims, or lost some.
	Assigned([]Job)
	// StopAsked says that such a job is to be stopped. It may be said again.
	StopAsked(id string, grace time.Duration)
	// Changed says that the state of the job or array with this id, or of one of its members, has changed.
	// With the empty id, any may have.
	Changed(id string)
	// Due says that [Queue.Tick] has work at a new time.
	Due()
	// Littered says that [Queue.Removals] has something new for this node.
	Littered()
	// Stirred says that a fleet's manager has news.
	Stirred(pool string)
}

// Queue is safe for concurrent use.
type Queue struct {
	Store    *store.Store
	Rules    func() Rules // those in force
	Listener Listener
	Metrics  *metrics.Metrics
	BootID   string
	// Node is the name of this one, or empty for a server that is on its own.
	Node string
	// Identity is that of its state directory, and empty if it only serves the API.
	Identity string

	clock  func() time.Time                  // in place of the database's
	claims atomic.Int64                      // counts them
	offers atomic.Pointer[map[string]*offer] // by node
}
