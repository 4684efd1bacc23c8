package runtimes

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/wake"
	"github.com/jobd/jobd/server/provider"
)

// machineCheckPeriod is long, since each check is a login.
const machineCheckPeriod = time.Minute

// Machines checks the machines of remote pools now and then, so that a fault is known before a job meets it. No job
// waits for a check.
type Machines struct {
	log          *slog.Logger
	reconfigured wake.Signal

	mu       sync.Mutex // guards the rest
	config   *config.Config
	problems map[string]string // by pool; replaced, and never changed
}

func (m *Machines) use(c *config.Config) {
	m.mu.Lock()
	m.config = c
	m.mu.Unlock()
	m.reconfigured.Notify()
}

// watch repeats the checks until ctx ends.
func (m *Machines) watch(ctx context.Context) {
	ticks := time.Tick(machineCheckPeriod)
	for {
		select {
		case <-m.reconfigured:
		case <-ticks:
		case <-ctx.Done():
			return
		}
		m.Check(ctx)
	}
}

// Check tries the machine of each remote pool, and the credential files of each fleet. What it finds shows in
// [Monitor.Warnings].
func (m *Machines) Check(ctx context.Context) {
	m.mu.Lock()
	c := m.config
	before := m.problems
	m.mu.Unlock()

	names := c.OwnPools()
	failures := make([]error, len(names))
	var checks sync.WaitGroup
	for i, name := range names {
		if pool := c.Pools[name]; pool.Kind().RunsRemotely() {
			checks.Go(func() { failures[i] = checkMachine(ctx, pool) })
		}
	}
	checks.Wait()
	if ctx.Err() != nil {
		return
	}

	problems := map[string]string{}
	for i, name := range names {
		if failures[i] == nil {
			continue
		}
		problems[name] = toValidUTF8(fmt.Sprintf("the pool %s cannot run jobs: %.500s", name, Cause(failures[i])))
		if problems[name] != before[name] {
			m.log.Warn(problems[name])
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.problems = problems
}

func checkMachine(ctx context.Context, pool config.Pool) error {
	if pool.Fleet != nil {
		_, err := ReadCredentials(pool.Remote)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*probeTimeout)
	defer cancel()
	machine, err := Reach(ctx, pool, provider.ConnectInfo{}, "")
	if err != nil {
		return err
	}
	_, err = machine.Probe(ctx)
	return err
}

// warnings returns the problems of all pools, by the pools' names.
func (m *Machines) warnings() (warnings []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, pool := range slices.Sorted(maps.Keys(m.problems)) {
		warnings = append(warnings, m.problems[pool])
	}
	return warnings
}

// PoolWarnings returns the problem of one remote pool, if it has one.
func (m *Machines) PoolWarnings(pool string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if problem, ok := m.problems[pool]; ok {
		return []string{problem}
	}
	return nil
}
