// Package policy says who the users are, and what each may do and ask for.
package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

const hybridIO = "on this host (cgroup v1) I/O limits and counters cover reads, and direct and synced writes, but not buffered writes"

// Policy is one config, fitted to the host. A reload makes a new one.
type Policy struct {
	Users
	Config *config.Config
	Host   worker.Host
	// Runtimes outlasts reloads.
	Runtimes *runtimes.Monitor
	// Warnings says what the host cannot enforce.
	Warnings []string
	// Capacity is what all jobs together can reserve.
	Capacity worker.Totals
	// TotalOutput is how much output they may store. 0 is unlimited.
	TotalOutput int64

	worker *worker.Worker
	limits worker.Limits // the defaults, less those that cannot be enforced
}

// New checks a config against the worker's host.
func New(c *config.Config, w *worker.Worker, monitor *runtimes.Monitor, db *store.Store) (*Policy, error) {
	host, limits := w.Host(), c.Limits()
	p := &Policy{Users: NewUsers(c, db), Config: c, Host: host, Runtimes: monitor, Capacity: c.Capacity(), worker: w}
	p.TotalOutput, _ = c.OutputCap() // 0 only where there is no state directory yet, and so no server
	limits.CPUs = enforceable(p, "CPU", limits.CPUs, host.CPULimit)
	limits.MemoryBytes = enforceable(p, "memory", limits.MemoryBytes, host.MemoryLimit)
	limits.IOBytesPerSecond = enforceable(p, "I/O", limits.IOBytesPerSecond, host.IOLimit)
	limits.Pids = enforceable(p, "pids", limits.Pids, host.PidsLimit)
	if p.limits = limits; host.Cgroups == "hybrid" && host.IOLimit == nil {
		p.Warnings = append(p.Warnings, hybridIO)
	}
	if host.Isolation != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("jobs are not isolated, and see the host's processes, network and /tmp, and jobd's state: %v", host.Isolation))
	}
	if host.Tracing != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("jobs are not traced: %v", host.Tracing))
	}
	if err := w.Check(worker.Spec{Program: "true", Limits: limits, RunAs: c.RunAs}); err != nil {
		return nil, fmt.Errorf("no job could run with these defaults: %w", err)
	}
	return p, p.Check()
}

func enforceable[T int64 | float64](p *Policy, name string, limit T, missing error) T {
	if missing == nil {
		return limit
	}
	p.Warnings = append(p.Warnings, fmt.Sprintf("%s limits are not enforced: %v", name, missing))
	return 0
}

// BridgeProblem says why no job can have a bridged network now, if so.
func (p *Policy) BridgeProblem() string {
	err := p.worker.Check(worker.Spec{Program: "true", RunAs: p.Config.RunAs, Network: worker.Bridged})
	if err == nil {
		return ""
	}
	_, cause, _ := strings.Cut(err.Error(), ": ")
	return strings.ToValidUTF8(cmp.Or(cause, err.Error()), "\uFFFD")
}

// Doubts says what in a valid entry would not work, as the host stands.
func (p *Policy) Doubts(entry *jobv1.Policy) (doubts []string) {
	spec := worker.Spec{Program: "true", Limits: ceilingsOf(entry), RunAs: cmp.Or(entry.GetRunAs(), p.Config.RunAs)}
	User{&jobv1.User{Policy: entry}}.Confine(&spec)
	if err := p.worker.Check(spec); err != nil {
		doubts = append(doubts, fmt.Sprintf("their jobs would be refused: %v", err))
	}
	for _, path := range entry.GetAllow() {
		if err := worker.CheckAllowEntry(path); err != nil {
			doubts = append(doubts, fmt.Sprintf("%q in allow allows nothing: %v", path, err))
		}
	}
	return doubts
}

// ConfigDoubts is Doubts for each of the config's entries.
func (p *Policy) ConfigDoubts() (doubts []string) {
	add := func(kind string, entries map[string]config.Entry) {
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			for _, doubt := range p.Doubts(entries[name].Policy()) {
				doubts = append(doubts, fmt.Sprintf("%s.%q: %s", kind, name, doubt))
			}
		}
	}
	add("groups", p.Config.Groups)
	add("users", p.Config.Users)
	return doubts
}
