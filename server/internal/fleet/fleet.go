// Package fleet manages the pools that create their machines. It joins three things that know nothing of each other:
// the queue, a [scaler.Scaler] and a [provisioner.Provisioner].
//
// One node at a time is a fleet's manager. It works in turns, each of which is one transaction of the queue's: it claims
// jobs for the free slots, plans, and stores what it knows. The provider is called only once that is on disk. After any
// failure the manager starts over from the store, as another node would.
package fleet

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet/provisioner"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/wake"
	"github.com/jobd/jobd/worker"
)

// turnPeriod is how soon a manager notices what nothing wakes it for, such as the end of an idle time.
const turnPeriod = time.Second

// Config sets up the fleets of one server.
type Config struct {
	Queue      *queue.Fleets
	Membership cluster.Membership
	// Settings returns those in force.
	Settings func() *config.Config
	// Machines is [Plugins], except in tests.
	Machines Machines
	Logger   *slog.Logger
}

// Fleets is this node's part in all the fleets. It is safe for concurrent use.
type Fleets struct {
	config     Config
	tasks      sync.WaitGroup
	candidates sync.Map // of *candidate, by pool
}

// New returns one that manages no fleet yet.
func New(config Config) *Fleets { return &Fleets{config: config} }

// Reconfigure takes up the fleets that the settings now have. It manages each, when it can, until ctx ends.
func (f *Fleets) Reconfigure(ctx context.Context) {
	for name, settings := range f.config.Settings().Pools {
		_, known := f.candidates.Load(name)
		if known || !settings.Kind().HasFleet() {
			continue
		}
		changed, stopWatching := f.config.Queue.Watch(name)
		c := &candidate{config: f.config, pool: name, changed: changed, log: f.config.Logger.With("pool", name)}
		f.candidates.Store(name, c)
		f.tasks.Go(func() {
			defer stopWatching()
			c.run(ctx)
		})
	}
	for _, c := range f.candidates.Range {
		c.(*candidate).changed.Notify()
	}
}

// Wait returns once the plugins have ended. The instances stay, for the next manager.
func (f *Fleets) Wait() { f.tasks.Wait() }

// Reach returns the runtime for a job that this node has claimed for an instance.
func (f *Fleets) Reach(ctx context.Context, pool, instance string) (worker.Runtime, error) {
	c, known := f.candidates.Load(pool)
	if !known {
		return nil, provisioner.ErrNotReady
	}
	current := c.(*candidate).provisioner.Load()
	if current == nil {
		return nil, provisioner.ErrNotReady
	}
	return current.Reach(ctx, instance)
}

// candidate is this node's interest in one fleet, whether or not it is the manager now.
type candidate struct {
	config  Config
	pool    string
	changed wake.Signal
	log     *slog.Logger
	// provisioner is set while this node is the manager.
	provisioner atomic.Pointer[provisioner.Provisioner]
}

// run manages the fleet whenever this node can have it, until ctx ends.
func (c *candidate) run(ctx context.Context) {
	mayBeManager := true // an earlier process of this node's may have been
	for {
		managed, err := c.manage(ctx)
		mayBeManager = mayBeManager || managed
		if errors.Is(err, queue.ErrNotManager) {
			err = nil
			if mayBeManager {
				err = c.config.Queue.Leave(c.pool)
				mayBeManager = err != nil
			}
		}
		store.LogFailure(c.log, "manage a fleet", err)
		if !c.pause(ctx) {
			break
		}
	}
	if mayBeManager {
		store.LogFailure(c.log, "manage a fleet", c.config.Queue.Leave(c.pool))
	}
}

// manage takes the fleet if it can, and reports whether it did. It returns when this node's term as manager is over.
func (c *candidate) manage(ctx context.Context) (managed bool, _ error) {
	settings, eligible := c.settings()
	if !eligible {
		return false, queue.ErrNotManager
	}
	stored, assignments, err := c.config.Queue.Take(c.pool)
	if err != nil {
		return false, err
	}
	m := &manager{candidate: c, initial: settings, state: restoreState(stored, assignments)}
	return true, m.run(ctx)
}

// settings returns the pool's, and whether it has a fleet that this node may manage.
func (c *candidate) settings() (_ config.Pool, eligible bool) {
	all := c.config.Settings()
	settings := all.Pools[c.pool]
	return settings, settings.Kind().HasFleet() && !all.NoWorker && slices.Contains(all.OwnPools(), c.pool)
}

// pause waits until the next turn is due. It reports false once ctx has ended.
func (c *candidate) pause(ctx context.Context) bool {
	select {
	case <-time.After(turnPeriod):
	case <-c.changed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
