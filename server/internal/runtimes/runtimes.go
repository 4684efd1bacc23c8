// Package runtimes keeps track of which runtimes and devices work on this host, and picks a job's runtime.
package runtimes

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/server/internal/wake"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/cdi"
)

const (
	probePeriod  = 15 * time.Second
	probeTimeout = 10 * time.Second
)

// Monitor probes this host's runtimes and devices, and remembers what it found. It is safe for concurrent use.
type Monitor struct {
	Machines *Machines

	log          *slog.Logger
	runtimes     []*runtime
	registry     *cdi.Registry
	reconfigured wake.Signal

	counting sync.Mutex // guards listed, and keeps the counts of GPUs in order
	listed   []string   // the config's GPUs
	devices  atomic.Pointer[devices]
}

// runtime is one of this host's runtimes, with what its latest probe found.
type runtime struct {
	worker.Runtime
	wanted  atomic.Bool
	probing sync.Mutex
	latest  atomic.Pointer[finding] // nil until the first probe, which is left until it is needed
}

// finding is the outcome of one probe.
type finding struct {
	worker.Health
	err   error
	began time.Time
}

// New returns a monitor of a config's runtimes and devices.
func New(c *config.Config, log *slog.Logger) *Monitor {
	m := &Monitor{
		Machines:     &Machines{log: log, reconfigured: wake.New()},
		log:          log,
		registry:     cdi.Open(c.CDIDir...),
		reconfigured: wake.New(),
	}
	for _, r := range c.Runtimes() {
		m.runtimes = append(m.runtimes, &runtime{Runtime: r.Runtime})
	}
	m.Use(c)
	return m
}

// Use takes up the settings that can be reloaded, and has [Monitor.Watch] look again.
func (m *Monitor) Use(c *config.Config) {
	for i, r := range c.Runtimes() {
		m.runtimes[i].wanted.Store(r.Wanted)
	}
	m.counting.Lock()
	m.listed = c.GPUs
	m.counting.Unlock()
	m.countGPUs()
	m.Machines.use(c)
	m.reconfigured.Notify()
}

// Watch repeats the probes until ctx ends.
func (m *Monitor) Watch(ctx context.Context) {
	var checking sync.WaitGroup
	defer checking.Wait()
	checking.Go(func() { m.Machines.watch(ctx) })
	ticks := time.Tick(probePeriod)
	for {
		select {
		case <-m.reconfigured:
		case <-ticks:
			m.countGPUs()
		case <-ctx.Done():
			return
		}
		for _, r := range m.runtimes {
			m.probe(ctx, r, time.Now())
		}
	}
}

// RecheckAfter reports whether an error of the worker's says that a runtime is not working. If so it probes that
// runtime, so that the next choice can be a fallback.
func (m *Monitor) RecheckAfter(err error) bool {
	down, ok := errors.AsType[*worker.UnavailableError](err)
	if ok {
		m.Recheck(down.Runtime)
	}
	return ok
}

// Recheck probes a runtime that has failed to start a job.
func (m *Monitor) Recheck(name string) {
	if r := m.find(name); r != nil {
		m.probe(context.Background(), r, time.Now())
	}
}

func (m *Monitor) find(name string) *runtime {
	i := slices.IndexFunc(m.runtimes, func(r *runtime) bool { return r.Name() == name })
	if i >= 0 {
		return m.runtimes[i]
	}
	return nil
}

// probe returns a finding that is no older than since, so callers who come together share one.
func (m *Monitor) probe(ctx context.Context, r *runtime, since time.Time) *finding {
	r.probing.Lock()
	defer r.probing.Unlock()
	before := r.latest.Load()
	now := &finding{began: time.Now()}
	if before != nil && !before.began.Before(since) {
		return before
	}
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	now.Health, now.err = r.Probe(bounded)
	if ctx.Err() == nil { // a probe that was cancelled has found nothing
		r.latest.Store(now)
		m.logChange(r, before, now)
	}
	return now
}

// logChange logs the result of a probe, if that differs from the one before.
func (m *Monitor) logChange(r *runtime, before, now *finding) {
	unchanged := before != nil && fmt.Sprint(before.Health, before.err) == fmt.Sprint(now.Health, now.err)
	worked := before != nil && before.err == nil
	switch {
	case unchanged:
	case now.err != nil && (worked || r.wanted.Load()):
		m.log.Warn("a runtime is not available", "runtime", r.Name(), "error", now.err)
	case now.err != nil:
		m.log.Debug("a runtime is not available", "runtime", r.Name(), "error", now.err)
	default:
		m.log.Info("a runtime is available", "runtime", r.Name(), "version", now.Version)
		for _, warning := range now.Warnings {
			m.log.Warn(warning, "runtime", r.Name())
		}
	}
}

// known returns the latest finding about a runtime, and probes it if there is none yet.
func (m *Monitor) known(r *runtime) *finding {
	if found := r.latest.Load(); found != nil {
		return found
	}
	return m.probe(context.Background(), r, time.Time{})
}

// Describe returns how each runtime stands.
func (m *Monitor) Describe() (all []*jobv1.Runtime) {
	for _, r := range m.runtimes {
		found := m.known(r)
		one := &jobv1.Runtime{Name: r.Name(), Version: toValidUTF8(found.Version), Capabilities: found.Capabilities.Names()}
		for _, warning := range found.Warnings {
			one.Warnings = append(one.Warnings, toValidUTF8(warning))
		}
		all = append(all, one)
		if found.err != nil {
			one.Problem = toValidUTF8(Cause(found.err).Error())
		}
	}
	return all
}

// Warnings tells of the runtimes, GPUs and machines that the config speaks of and that do not work, and of bad CDI specs.
func (m *Monitor) Warnings() (warnings []string) {
	for _, r := range m.runtimes {
		err := m.known(r).err
		if err != nil && r.wanted.Load() {
			warnings = append(warnings, toValidUTF8(err.Error()))
		}
	}
	return slices.Concat(warnings, m.devices.Load().problems, m.Machines.warnings())
}

// toValidUTF8 makes what another program has said fit for a message.
func toValidUTF8(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
