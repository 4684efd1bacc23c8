// Package pool defines the kinds of pool.
//
// A kind is a combination of two traits: who dispatches its jobs, and where they run. The rest of the server
// acts on a trait, and never on the kind as a whole. So a new combination needs only an entry here, and a rule in
// package config that says which pools have it.
package pool

// Dispatcher says who takes a pool's ready jobs out of the queue.
type Dispatcher int

// The dispatchers.
const (
	// ByNodes has each node claim the jobs that placement gives it.
	ByNodes Dispatcher = iota
	// ByFleet has the fleet's manager claim a job whenever an instance has a free slot.
	ByFleet
	// ByConsumers has outside programs lease the jobs through the API.
	ByConsumers
)

// Site says where a pool's jobs run.
type Site int

// The sites.
const (
	// OnNode runs a job on the node that has claimed it, which reserves CPUs and memory for it.
	OnNode Site = iota
	// OnRemoteMachine has the node that has claimed a job run it on another machine, through a remote runtime.
	OnRemoteMachine
	// Outside leaves a job to its consumer. jobd only stores the result.
	Outside
)

// Kind is how a pool works. The zero value is [Local].
type Kind struct {
	Dispatcher Dispatcher
	Site       Site
}

// The kinds.
var (
	// Local pools run jobs on jobd's own machines.
	Local = Kind{ByNodes, OnNode}
	// Remote pools run jobs on one other machine, through SSH, WinRM or Docker.
	Remote = Kind{ByNodes, OnRemoteMachine}
	// Fleet pools run jobs on machines that they create and delete.
	Fleet = Kind{ByFleet, OnRemoteMachine}
	// External pools only hold jobs for consumers.
	External = Kind{ByConsumers, Outside}
)

// HasConsumers reports whether outside programs take the pool's jobs.
func (k Kind) HasConsumers() bool { return k.Dispatcher == ByConsumers }

// HasFleet reports whether the pool creates its own machines.
func (k Kind) HasFleet() bool { return k.Dispatcher == ByFleet }

// RunsRemotely reports whether the pool's jobs run through a remote runtime.
func (k Kind) RunsRemotely() bool { return k.Site == OnRemoteMachine }

// RunsOutside reports whether jobd runs none of the pool's jobs, which so have no runtime and reserve nothing.
func (k Kind) RunsOutside() bool { return k.Site == Outside }
