// Package notify delivers the messages in the outbox to the destinations in the config. Admission calls [CheckWish],
// and each node runs one [Courier].
//
// Each lane of the outbox that has work gets a goroutine of its own, so a destination that hangs holds up nothing else.
// Users' text stays text in each format, and no error of this package has a destination's credentials.
package notify

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"reflect"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/outbox"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/wake"
)

const (
	// lifetime is how long a message is tried.
	lifetime     = 7 * 24 * time.Hour
	expiryPeriod = time.Hour
)

// pace is how soon a courier does things.
type pace struct {
	// poll is the time between looks at the outbox, which any node may have added to.
	poll time.Duration
	// message is the wait before a message that has failed is tried again.
	message backoff
	// lane is the pause after a failure that the next message would meet too.
	lane backoff
}

var standardPace = pace{
	poll:    500 * time.Millisecond,
	message: backoff{first: 2 * time.Second, longest: time.Hour},
	lane:    backoff{first: time.Second, longest: 30 * time.Second},
}

// Config sets up a [Courier].
type Config struct {
	Store *store.Store
	// Settings returns those in force.
	Settings func() *config.Config
	// Address is where the port listens. It is empty on a personal server.
	Address string
	Logger  *slog.Logger
}

// Courier delivers messages.
type Courier struct {
	config       Config
	pace         pace
	outbox       *outbox.Outbox
	reconfigured wake.Signal
	// lanes has the goroutines that send. Run waits for them.
	lanes sync.WaitGroup

	mu         sync.Mutex // guards the rest
	busy       map[outbox.Lane]bool
	deliveries map[metrics.Delivery]int64
}

// New returns a courier.
func New(c Config) *Courier {
	return &Courier{
		config:       c,
		pace:         standardPace,
		outbox:       outbox.New(c.Store, cmp.Or(c.Settings().NodeName, "standalone")),
		reconfigured: wake.New(),
		busy:         map[outbox.Lane]bool{},
		deliveries:   map[metrics.Delivery]int64{},
	}
}

// Reconfigure has the courier take up the settings in force.
func (c *Courier) Reconfigure() { c.reconfigured.Notify() }

// Run delivers messages until ctx ends.
func (c *Courier) Run(ctx context.Context) {
	c.releaseLeases() // which a crash of this node has left
	c.expire()
	destinations := c.takeUpSettings(nil)
	expiries := time.Tick(expiryPeriod)
	for {
		var poll <-chan time.Time
		if len(destinations) > 0 {
			store.LogFailure(c.config.Logger, "read the outbox", c.dispatch(ctx, destinations))
			poll = time.After(c.pace.poll)
		}
		select {
		case <-poll:
		case <-expiries:
			c.expire()
		case <-c.reconfigured:
			destinations = c.takeUpSettings(destinations)
		case <-ctx.Done():
			c.stop()
			return
		}
	}
}

// takeUpSettings returns the destinations in force. One that is new or changed may have been mended, so its messages
// are tried again at once.
func (c *Courier) takeUpSettings(before map[string]config.Destination) map[string]config.Destination {
	settings := c.config.Settings()
	for name, destination := range settings.Notify {
		if !reflect.DeepEqual(destination, before[name]) {
			c.retryNow(name)
		}
	}
	return settings.Notify
}

func (c *Courier) retryNow(destination string) {
	store.LogFailure(c.config.Logger, "bring notifications forward", c.outbox.RetryNow(destination))
}

// dispatch starts a goroutine for each lane that has a message due, and that has none yet.
func (c *Courier) dispatch(ctx context.Context, destinations map[string]config.Destination) error {
	isEmpty, err := c.outbox.IsEmpty()
	if isEmpty || err != nil {
		return err
	}
	for name := range destinations {
		for _, lane := range []outbox.Lane{{Destination: name}, {Destination: name, Retrying: true}} {
			hasDue, err := c.outbox.HasDue(lane)
			if err != nil {
				return err
			}
			if hasDue {
				c.startLane(ctx, lane)
			}
		}
	}
	return nil
}

func (c *Courier) startLane(ctx context.Context, lane outbox.Lane) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy[lane] {
		return
	}
	c.busy[lane] = true
	c.lanes.Go(func() {
		store.LogFailure(c.config.Logger, "update the outbox", c.drain(ctx, lane))
		c.mu.Lock()
		defer c.mu.Unlock()
		// A lane that the shutdown has cut short stays marked, since it may hold a lease.
		if ctx.Err() == nil {
			delete(c.busy, lane)
		}
	})
}

// stop waits for the lanes, whose context has ended, and lets other nodes have what those were sending.
func (c *Courier) stop() {
	c.lanes.Wait()
	if len(c.busy) > 0 {
		c.releaseLeases()
	}
}

func (c *Courier) releaseLeases() {
	store.LogFailure(c.config.Logger, "release notifications", c.outbox.Release())
}

// expire gives up on old messages, whether or not their destination is still in the config.
func (c *Courier) expire() {
	expired, err := c.outbox.Expire(lifetime)
	store.LogFailure(c.config.Logger, "remove old notifications", err)
	for name, backlog := range expired {
		problem := backlog.Problem
		if _, exists := c.config.Settings().Notify[name]; !exists {
			problem = leftConfig
		}
		c.config.Logger.Error("gave up on notifications after 7 days", "destination", name, "count", backlog.Count, "problem", problem)
		c.count(name, metrics.Expired, backlog.Count)
	}
}

func (c *Courier) count(destination string, result metrics.DeliveryResult, n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliveries[metrics.Delivery{Destination: destination, Result: result}] += n
}

// Deliveries counts what has become of messages, in this process.
func (c *Courier) Deliveries() map[metrics.Delivery]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.deliveries)
}
