// Package policy says who the users are, and what each may do and ask for.
//
// The API asks it who a caller is. Admission asks it about a request, and the runner asks again at each launch,
// since the user's entry or the config may have changed while the job was queued.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// HybridIOWarning says what an I/O limit misses on a host with cgroup v1 controllers.
const HybridIOWarning = "on this host (cgroup v1) I/O limits and counters cover reads, and direct and synced writes, but not buffered writes"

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
	// ChangedAt is when the config's file last changed, or zero once an admin has confirmed it with SIGHUP.
	ChangedAt time.Time

	// DefaultLimits are each job's, less those that the host cannot enforce.
	DefaultLimits worker.Limits

	worker *worker.Worker // nil where any node may run the job
}

// New checks a config against the worker's host, if there is a worker.
func New(c *config.Config, w *worker.Worker, monitor *runtimes.Monitor, db *store.Store) (*Policy, error) {
	p := &Policy{Users: NewUsers(c, db), Config: c, Runtimes: monitor, Capacity: c.Capacity(), worker: w}
	if w == nil {
		p = p.ForAdmission()
		return p, p.checkDefaults()
	}
	host := w.Host()
	limits := c.Limits()
	p.Host = host
	if c.Database != "" {
		err := cmp.Or(host.Isolation, host.CPULimit, host.MemoryLimit, host.PidsLimit)
		if err != nil || os.Geteuid() != 0 {
			return nil, fmt.Errorf("a cluster's worker must isolate jobs and limit their CPU, memory and pids: %w; --no-worker only serves the API", cmp.Or(err, errors.New("that needs root")))
		}
	}
	p.TotalOutput, _ = c.OutputCap() // 0 only where there is no state directory yet, and so no server
	limits.CPUs = enforceable(p, "CPU", limits.CPUs, host.CPULimit)
	limits.MemoryBytes = enforceable(p, "memory", limits.MemoryBytes, host.MemoryLimit)
	limits.IOBytesPerSecond = enforceable(p, "I/O", limits.IOBytesPerSecond, host.IOLimit)
	limits.Pids = enforceable(p, "pids", limits.Pids, host.PidsLimit)
	p.DefaultLimits = limits
	if host.Cgroups == "hybrid" && host.IOLimit == nil {
		p.Warnings = append(p.Warnings, HybridIOWarning)
	}
	if p.RunsUnconfined() {
		p.Warnings = append(p.Warnings, fmt.Sprintf("jobs are not isolated, and see the host's processes, network and /tmp, and jobd's state: %v", host.Isolation))
	} else if host.Isolation != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("only jobs with --here can run, since this host can make no sandbox: %v", host.Isolation))
	}
	if host.UserNamespaces != nil && os.Geteuid() == 0 && c.RunAs == "" {
		p.Warnings = append(p.Warnings, fmt.Sprintf("users' own uids have no name inside their jobs, for lack of user namespaces: %v", host.UserNamespaces))
	}
	if host.Tracing != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("jobs are not traced: %v", host.Tracing))
	}
	return p, p.checkDefaults()
}

func (p *Policy) checkDefaults() error {
	if p.Host.Isolation != nil && !p.RunsUnconfined() { // no job gets them
		return p.Check()
	}
	if err := p.CheckSpec(worker.Spec{Program: "true", Limits: p.DefaultLimits, RunAs: p.Config.RunAs}); err != nil {
		return fmt.Errorf("no job could run with these defaults: %w", err)
	}
	return p.Check()
}

// ForAdmission returns the policy for taking on a job. In a cluster that is the same on every node: it
// supposes a host that can do everything, and the node that runs the job checks the rest.
func (p *Policy) ForAdmission() *Policy {
	if p.Config.Database == "" {
		return p
	}
	return &Policy{
		Users:         p.Users,
		Config:        p.Config,
		Runtimes:      p.Runtimes,
		Host:          worker.Host{RunAs: "nobody"},
		DefaultLimits: p.Config.Limits(),
	}
}

// CheckSpec returns the error that a worker would refuse a spec with.
func (p *Policy) CheckSpec(spec worker.Spec) error {
	if p.worker == nil {
		return spec.Check()
	}
	return p.worker.Check(spec)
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
	err := p.CheckSpec(worker.Spec{Program: "true", RunAs: p.Config.RunAs, Network: worker.Bridged})
	if err == nil {
		return ""
	}
	if missing, ok := errors.AsType[*worker.FeatureError](err); ok {
		err = missing.Cause
	}
	return strings.ToValidUTF8(err.Error(), "\uFFFD")
}

// EntryWarnings says what in a valid entry would not work, as the host stands.
func (p *Policy) EntryWarnings(entry *jobv1.Policy) (warnings []string) {
	spec := worker.Spec{Program: "true", Limits: ceilingsOf(entry), RunAs: cmp.Or(entry.GetRunAs(), entry.GetLocalAccount(), p.Config.RunAs)}
	User{User: &jobv1.User{Policy: entry}}.Confine(&spec)
	if err := p.CheckSpec(spec); err != nil {
		warnings = append(warnings, fmt.Sprintf("their jobs would be refused: %v", err))
	}
	for _, path := range entry.GetAllow() {
		err := worker.CheckAllowEntry(path)
		if err != nil && !p.Config.NoWorker {
			warnings = append(warnings, fmt.Sprintf("%q in allow allows nothing: %v", path, err))
		}
	}
	return warnings
}

// ConfigWarnings is EntryWarnings for each of the config's entries.
func (p *Policy) ConfigWarnings() (warnings []string) {
	add := func(kind string, entries map[string]config.Entry) {
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			for _, warning := range p.EntryWarnings(entries[name].Policy()) {
				warnings = append(warnings, fmt.Sprintf("%s.%q: %s", kind, name, warning))
			}
		}
	}
	add("groups", p.Config.Groups)
	add("users", p.Config.Users)
	return warnings
}
