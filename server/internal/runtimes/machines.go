package runtimes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/provider"
)

// visitPeriod is long, since each visit is a login.
const visitPeriod = time.Minute

// machines keeps track of the pools that have one remote machine. No job waits for what it finds.
type machines struct {
	reconfigured chan struct{}

	mu       sync.Mutex // guards the rest
	config   *config.Config
	problems []string
}

func (m *machines) use(c *config.Config) {
	m.mu.Lock()
	m.config = c
	m.mu.Unlock()
	select {
	case m.reconfigured <- struct{}{}:
	default:
	}
}

func (m *Monitor) keepVisiting(ctx context.Context) {
	for ticks := time.Tick(visitPeriod); ; {
		select {
		case <-m.machines.reconfigured:
		case <-ticks:
		case <-ctx.Done():
			return
		}
		m.VisitMachines(ctx)
	}
}

// VisitMachines tries each pool's, and the files of each fleet's, for [Monitor.Warnings] to tell of.
func (m *Monitor) VisitMachines(ctx context.Context) {
	m.machines.mu.Lock()
	c := m.machines.config
	before := m.machines.problems
	m.machines.mu.Unlock()
	names := slices.Sorted(maps.Keys(c.Pools))
	problems := make([]string, len(names))
	var visits sync.WaitGroup
	for i, name := range names {
		pool := c.Pools[name]
		if pool.Remote != nil && slices.Contains(c.OwnPools(), name) {
			visits.Go(func() {
				if err := visit(ctx, pool); err != nil {
					problems[i] = valid(fmt.Sprintf("%s%.500s", cannotRun(name), Cause(err)))
				}
			})
		}
	}
	visits.Wait()
	if ctx.Err() != nil {
		return
	}
	problems = slices.DeleteFunc(problems, func(problem string) bool { return problem == "" })
	for _, problem := range problems {
		if !slices.Contains(before, problem) {
			m.log.Warn(problem)
		}
	}
	m.machines.mu.Lock()
	defer m.machines.mu.Unlock()
	m.machines.problems = problems
}

func visit(ctx context.Context, pool config.Pool) error {
	if pool.Fleet != nil {
		_, err := ReadCredentials(pool.Remote)
		return err
	}
	patience, cancel := context.WithTimeout(ctx, 3*probeWait)
	defer cancel()
	machine, err := Reach(patience, pool, provider.ConnectInfo{}, "")
	if err == nil {
		_, err = machine.Probe(patience)
	}
	return err
}

func (m *machines) warnings() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.problems
}

func cannotRun(pool string) string { return "the pool " + pool + " cannot run jobs: " }

// PoolWarnings returns those of [Monitor.Warnings] that are about one remote pool.
func (m *Monitor) PoolWarnings(pool string) []string {
	return slices.DeleteFunc(slices.Clone(m.machines.warnings()), func(problem string) bool { return !strings.HasPrefix(problem, cannotRun(pool)) })
}
