package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet/provisioner"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/provider"
)

const (
	// longestStartPause is the most time between two tries at a provider that does not start.
	longestStartPause = time.Minute
	// shutdownTimeout is how long a provider has to shut down.
	shutdownTimeout = 5 * time.Second
)

// errReconfigured ends a term whose provider or connections were set up from settings that have changed.
var errReconfigured = errors.New("the fleet's settings have changed")

// manager is one term of managing a fleet, with one provider and one way to reach its instances.
type manager struct {
	*candidate
	// initial is the pool's settings at the start of the term.
	initial config.Pool
	info    provider.Info
	state   state
}

// run returns nil if the fleet is to be taken again, or if ctx has ended.
func (m *manager) run(ctx context.Context) error {
	group, err := m.startProvider(ctx)
	if group != nil {
		defer shutDown(ctx, group)
		err = m.takeTurns(ctx, group)
	}
	if errors.Is(err, errReconfigured) {
		m.changed.Notify()
		return nil
	}
	return err
}

func shutDown(ctx context.Context, group provider.InstanceGroup) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	_ = group.Shutdown(ctx) // its process ends either way
}

// current returns the fleet's settings, or an error once they call for another term.
func (m *manager) current() (*config.Fleet, error) {
	settings, eligible := m.settings()
	if !eligible {
		return nil, queue.ErrNotManager
	}
	was := m.initial.Fleet
	is := settings.Fleet
	sameConnections := settings.Runtime == m.initial.Runtime && reflect.DeepEqual(settings.Remote, m.initial.Remote)
	sameProvider := is.Plugin == was.Plugin && bytes.Equal(is.JSON, was.JSON) && is.Shared == was.Shared
	sameTimes := is.PollInterval == was.PollInterval && is.ReadyTimeout == was.ReadyTimeout
	if !sameConnections || !sameProvider || !sameTimes {
		return nil, errReconfigured
	}
	return is, nil
}

// startProvider keeps trying, and shows in the fleet's status why it fails. It returns no provider once ctx has ended.
func (m *manager) startProvider(ctx context.Context) (provider.InstanceGroup, error) {
	var nextTry time.Time
	var problem string
	pause := turnPeriod
	for {
		if !time.Now().Before(nextTry) {
			group, err := m.initProvider(ctx)
			if err == nil || ctx.Err() != nil {
				return group, nil //nolint:nilerr // to be stopped is no failure
			}
			if provisioner.Brief(err) != problem {
				problem = provisioner.Brief(err)
				m.log.Error("a fleet cannot start", "error", problem)
			}
			nextTry = time.Now().Add(pause)
			pause = min(2*pause, longestStartPause)
		}
		settings, err := m.current()
		if err != nil {
			return nil, err
		}
		if err := m.showProblem(settings, problem); err != nil {
			return nil, err
		}
		if !m.pause(ctx) {
			return nil, nil
		}
	}
}

// initProvider starts the pool's provider. It refuses one that reuses machines, unless the pool's settings are safe for
// that.
func (m *manager) initProvider(ctx context.Context) (provider.InstanceGroup, error) {
	group, err := m.config.Machines.Provider(m.initial)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(m.config.Settings().StateDir, "fleets", m.pool)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	initCtx, cancel := context.WithTimeout(ctx, provisioner.CallTimeout)
	defer cancel()
	fleet := m.initial.Fleet
	m.info, err = group.Init(initCtx, provider.Settings{Pool: m.pool, Config: fleet.JSON, StateDir: dir, Logger: m.log})
	switch {
	case err != nil:
		err = fmt.Errorf("the plugin %s: %w", fleet.Plugin, err)
	case m.info.Reused && !fleet.Shared:
		err = fmt.Errorf("the plugin %s gives the same machines out again, so users would meet each other's files; "+
			"shared = true allows that", fleet.Plugin)
	case m.info.Reused && m.initial.Remote.TrustFirstKey:
		err = fmt.Errorf("the plugin %s gives the same machines out again, so list their keys in place of trust_first_key", fleet.Plugin)
	default:
		return group, nil
	}
	shutDown(ctx, group)
	return nil, err
}

// takeTurns runs a provisioner, and takes a turn whenever that or the queue has something new.
func (m *manager) takeTurns(ctx context.Context, group provider.InstanceGroup) error {
	var provisioning sync.WaitGroup
	defer provisioning.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := m.newProvisioner(group)
	m.provisioner.Store(p)
	defer m.provisioner.Store(nil)
	provisioning.Go(func() { p.Run(ctx) })

	m.log.Info("managing a fleet", "plugin", m.info.Name, "version", m.info.Version)
	for m.pause(ctx) {
		settings, err := m.current()
		if err != nil {
			return err
		}
		if err := m.takeTurn(settings, p); err != nil {
			return err
		}
	}
	return nil
}

// newProvisioner returns a provisioner for the group, which goes on from the stored instances.
func (m *manager) newProvisioner(group provider.InstanceGroup) *provisioner.Provisioner {
	connect := func(ctx context.Context, info provider.ConnectInfo, hostKey string) (provisioner.Contact, error) {
		return m.config.Machines.Connect(ctx, m.initial, info, hostKey)
	}
	return provisioner.New(provisioner.Config{
		Group:        group,
		Reused:       m.info.Reused,
		Connect:      connect,
		InCharge:     func() bool { return m.config.Membership.Lease().Valid() },
		Changed:      m.changed.Notify,
		Logger:       m.log,
		Poll:         time.Duration(m.initial.Fleet.PollInterval),
		ReadyTimeout: time.Duration(m.initial.Fleet.ReadyTimeout),
		LostAfter:    time.Duration(m.initial.Remote.LostAfter),
	}, slices.Collect(maps.Values(m.state.instances)))
}

// takeTurn observes, decides and saves in one transaction. Only once that is on disk does it act on its decisions.
func (m *manager) takeTurn(settings *config.Fleet, p *provisioner.Provisioner) error {
	group := p.Status()
	if !group.Known {
		return m.showProblem(settings, group.Problem)
	}
	rules := settings.Rules
	if m.info.MaxSize > 0 {
		rules.MaxInstances = min(rules.MaxInstances, m.info.MaxSize)
	}
	var t *turn
	err := m.config.Queue.Manage(m.pool, func(tx queue.Turn) {
		t = newTurn(tx, m.state, settings, rules, group)
		t.observe()
		t.decide()
		t.save()
	})
	if err != nil {
		return err
	}
	m.state = t.after
	m.carryOut(t, p)
	return nil
}

// carryOut has the provisioner do what a turn has stored.
func (m *manager) carryOut(t *turn, p *provisioner.Provisioner) {
	for id, instance := range t.after.instances {
		switch instance.GetState() {
		case t.before.instances[id].GetState():
		case jobv1.Instance_STATE_RETIRED:
			p.Retire(id, instance.GetEndCause())
		case jobv1.Instance_STATE_DELETING:
			m.log.Info("deleting an instance", "instance", id, "cause", causeName(instance.GetEndCause()))
			p.Delete(id, instance.GetEndCause())
		}
	}
	p.Forget(t.forgotten)
	if t.plan.Grow > 0 {
		m.log.Info("creating instances", "count", t.plan.Grow, "cause", causeName(t.plan.Cause))
		p.Increase(t.plan.Grow, t.plan.Cause)
	}
}

// causeName returns such as used-up.
func causeName(cause jobv1.ScalingCause) string {
	name := strings.TrimPrefix(cause.String(), "SCALING_CAUSE_")
	return strings.ReplaceAll(strings.ToLower(name), "_", "-")
}

// showProblem is the turn of a manager that does not know its instances.
func (m *manager) showProblem(settings *config.Fleet, problem string) error {
	status := newStatus(settings, m.state.status)
	status.Reason = "its provider has yet to list its instances"
	status.Problem = problem
	err := m.config.Queue.Manage(m.pool, func(tx queue.Turn) {
		waiting := tx.Claim(func(string, string) (string, bool) { return "", false })
		status.Demand = int32(len(waiting))
		if !proto.Equal(status, m.state.status) {
			tx.SaveStatus(status)
		}
	})
	m.state.status = status
	return err
}
