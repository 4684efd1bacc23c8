package worker

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"sync"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

// groups remembers the totals that each group's cgroup was last given. Those cgroups last until Close.
type groups struct {
	mu     sync.Mutex
	totals map[string]Totals
}

var unfitForDir = regexp.MustCompile(`[^\w@-]`)

// groupDir names a group's cgroup so that people can tell which it is.
func groupDir(name string) string {
	return fmt.Sprintf("%.40s-%.8x", unfitForDir.ReplaceAllString(name, "_"), sha256.Sum256([]byte(name)))
}

func (t Totals) cgroup() cgroup.Limits {
	return cgroup.Limits{CPUs: t.CPUs, Memory: t.MemoryBytes, Pids: t.Pids}
}

// within keeps a CPU limit within its parent's, as v1 insists.
func within(cpus, parent float64) float64 {
	if parent > 0 {
		return min(cpus, parent)
	}
	return cpus
}

func (w *Worker) fitCPUs(cpus float64) float64 {
	return within(within(cpus, w.totals.CPUs), w.cgroups.MaxCPUs)
}

func (w *Worker) setTotals(totals Totals) error {
	if err := totals.limits().Check(); err != nil {
		return fmt.Errorf("the totals: %w", err)
	}
	if w.host.CPULimit != nil {
		totals.CPUs = 0
	}
	if w.host.MemoryLimit != nil {
		totals.MemoryBytes = 0
	}
	if w.host.PidsLimit != nil {
		totals.Pids = 0
	}
	w.totals = totals
	if w.cgroups == nil {
		return nil
	}
	totals.CPUs = w.fitCPUs(totals.CPUs)
	return w.cgroups.Jobs().Update(totals.cgroup())
}

// createCgroup makes an attempt's cgroup, and brings that of its group up to date.
func (w *Worker) createCgroup(paths cgroup.Paths, spec *Spec) error {
	totals := spec.Group.Totals
	totals.CPUs = w.fitCPUs(totals.CPUs)
	if err := w.groups.set(w.cgroups, spec.Group.Name, totals); err != nil {
		w.log.Error("cannot set a group's totals", "group", spec.Group.Name, "error", err)
		return fmt.Errorf("%w new totals for the jobs of %q while those that are running exceed them", ErrUnsupported, spec.Group.Name)
	}
	limits := cgroup.Limits{
		CPUs:        w.fitCPUs(within(spec.Limits.CPUs, totals.CPUs)),
		Memory:      spec.Limits.MemoryBytes,
		IO:          spec.Limits.IOBytesPerSecond,
		Pids:        spec.Limits.Pids,
		Indivisible: true,
	}
	if limits.IO > 0 {
		limits.Disks = w.disks
	}
	return paths.Create(limits)
}

func (g *groups) set(tree *cgroup.Tree, name string, totals Totals) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	before, known := g.totals[name]
	if known && before == totals {
		return nil
	}
	paths, err := tree.AddGroup(groupDir(name))
	if err != nil {
		return err
	}
	if err := paths.Update(totals.cgroup()); err != nil {
		_ = paths.Update(before.cgroup()) // it was valid a moment ago
		return err
	}
	if g.totals == nil {
		g.totals = map[string]Totals{}
	}
	g.totals[name] = totals
	return nil
}
