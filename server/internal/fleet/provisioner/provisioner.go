// Package provisioner has a provider create and delete a fleet's instances, and tracks each:
//
//	CREATING -> CONNECTING <-> READY -> RETIRED -> DELETING -> DELETED
//
// States may be skipped. It retires an instance that fails, but deletes one only when it is told to,
// since it does not know which have jobs.
package provisioner

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/wake"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/provider"
	"github.com/jobd/jobd/worker"
)

const (
	creating   = jobv1.Instance_STATE_CREATING
	connecting = jobv1.Instance_STATE_CONNECTING
	ready      = jobv1.Instance_STATE_READY
	retired    = jobv1.Instance_STATE_RETIRED
	deleting   = jobv1.Instance_STATE_DELETING
	deleted    = jobv1.Instance_STATE_DELETED
)

// Contact is how an instance has been reached.
type Contact struct {
	worker.Runtime
	Address, Platform, HostKey string
}

// Config sets up a provisioner.
type Config struct {
	Group provider.InstanceGroup // which has had its Init
	// Reused is whether the provider may give a deleted instance's id to a new one.
	Reused bool
	// Connect tries an instance once. hostKey is that of its last contact.
	Connect func(ctx context.Context, info provider.ConnectInfo, hostKey string) (Contact, error)
	// Poll is how often the group is listed while it is changing.
	Poll time.Duration
	// ReadyTimeout is how long a new instance has to answer, and LostAfter one that has answered before.
	ReadyTimeout, LostAfter time.Duration
	// InCharge is asked before each change to the group.
	InCharge func() bool
	// Changed is called when the status may have changed. It must not block.
	Changed func()
	Logger  *slog.Logger
}

// instance is the record of an instance, with what is not stored about it.
type instance struct {
	*jobv1.Instance
	deadline time.Time // for its next answer
	dying    bool      // its provider says that it is being deleted
	asking   backoff   // spaces out the requests to delete it
	trying   bool      // a goroutine is connecting to it
	runtime  worker.Runtime
	answered time.Time
}

// Provisioner is safe for concurrent use.
type Provisioner struct {
	config Config
	wake   wake.Signal   // ends Run's pause
	tries  chan struct{} // holds a value for each connection that is being tried
	tasks  sync.WaitGroup

	mu         sync.Mutex // guards the rest
	instances  map[string]*instance
	listed     bool                 // the last listing worked, and shows all that was asked for
	everListed bool                 // some listing has worked
	pending    int                  // instances that the provider has accepted, and does not list yet
	unsent     int                  // instances that the provider has yet to be asked for
	causes     []jobv1.ScalingCause // why each pending or unsent instance was wanted, oldest first
	listing    backoff
	growing    backoff
}

// maxTries bounds the connections that are tried at once.
const maxTries = 32

// New returns a provisioner that goes on from the instances that an earlier one knew.
func New(config Config, known []*jobv1.Instance) *Provisioner {
	p := &Provisioner{
		config:    config,
		wake:      wake.New(),
		tries:     make(chan struct{}, maxTries),
		instances: map[string]*instance{},
	}
	for _, stored := range known {
		i := &instance{Instance: proto.CloneOf(stored), deadline: time.Now().Add(config.ReadyTimeout)}
		p.instances[i.GetId()] = i
		if i.GetState() == ready {
			i.State = connecting
		}
	}
	return p
}

// Status is how a group stands.
type Status struct {
	// Known is false until the group has been listed.
	Known     bool
	Instances []*jobv1.Instance // oldest first
	// Dying has those that the provider says it is deleting.
	Dying   map[string]bool
	Pending int
	// CanGrow is whether [Provisioner.Increase] would be heeded.
	CanGrow bool
	Problem string
}

// Status returns a copy of what the provisioner knows.
func (p *Provisioner) Status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	status := Status{
		Known:   p.everListed,
		Dying:   map[string]bool{},
		Pending: p.pending + p.unsent,
		CanGrow: p.canGrow(),
		Problem: cmp.Or(p.listing.problem, p.growing.problem),
	}
	for _, i := range p.instances {
		status.Instances = append(status.Instances, proto.CloneOf(i.Instance))
		if i.dying {
			status.Dying[i.GetId()] = true
		}
	}
	slices.SortFunc(status.Instances, OldestFirst)
	return status
}

// OldestFirst is the order of instances.
func OldestFirst(a, b *jobv1.Instance) int {
	return cmp.Or(a.GetCreatedAt().AsTime().Compare(b.GetCreatedAt().AsTime()), strings.Compare(a.GetId(), b.GetId()))
}

func (p *Provisioner) canGrow() bool { return p.listed && p.unsent == 0 && p.growing.due() }

// Increase asks for more instances, which count as pending from now on. It does nothing while the
// provider is failing, or has yet to answer the last one.
func (p *Provisioner) Increase(count int, cause jobv1.ScalingCause) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if count > 0 && p.canGrow() {
		p.unsent = count
		p.causes = append(p.causes, slices.Repeat([]jobv1.ScalingCause{cause}, count)...)
		p.wake.Notify()
	}
}

// Retire stops looking after an instance, which stays until it is deleted.
func (p *Provisioner) Retire(id string, cause jobv1.ScalingCause) { p.end(id, retired, cause) }

// Delete asks the provider to delete an instance, again and again until it is gone.
func (p *Provisioner) Delete(id string, cause jobv1.ScalingCause) { p.end(id, deleting, cause) }

func (p *Provisioner) end(id string, state jobv1.Instance_State, cause jobv1.ScalingCause) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.instances[id]
	if i == nil {
		return
	}
	advanced := i.advance(state, cause)
	if advanced && state == deleting {
		p.wake.Notify()
	}
}

// advance moves an instance on toward its end, and reports whether it was not that far already.
func (i *instance) advance(state jobv1.Instance_State, cause jobv1.ScalingCause) bool {
	if i.GetState() >= state {
		return false
	}
	i.State = state
	i.EndCause = cmp.Or(i.GetEndCause(), cause)
	switch state {
	case deleting:
		i.DeletingAt = timestamppb.Now()
	case deleted:
		i.DeletedAt = timestamppb.Now()
		i.runtime = nil
		i.dying = false
	}
	return true
}

// Forget drops the records of those of the instances that have been deleted.
func (p *Provisioner) Forget(ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		i := p.instances[id]
		if i != nil && i.GetState() == deleted {
			delete(p.instances, id)
		}
	}
}

func (p *Provisioner) sorted() []*instance {
	return slices.SortedFunc(maps.Values(p.instances), func(a, b *instance) int { return OldestFirst(a.Instance, b.Instance) })
}
