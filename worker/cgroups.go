package worker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"regexp"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

// cgroupTree is the worker's cgroups. Beneath one for all jobs, each [Group] has one, and beneath that each attempt.
type cgroupTree struct {
	*cgroup.Tree
	dir   stateDir
	log   *slog.Logger
	disks []string // the devices that I/O limits apply to

	mu     sync.Mutex               // guards groups
	groups map[string]cgroup.Limits // what each group's cgroup was last given. Those cgroups last until Close
}

// openCgroups makes the tree, or finds the one that an earlier worker on the same directory made.
func openCgroups(parent string, dir stateDir, log *slog.Logger) (*cgroupTree, error) {
	var stat unix.Stat_t
	if err := unix.Stat(string(dir), &stat); err != nil {
		return nil, err
	}
	tree, err := cgroup.NewTree(parent, fmt.Sprintf("jobd-%x-%x", stat.Dev, stat.Ino))
	if err != nil {
		return nil, err
	}
	t := &cgroupTree{Tree: tree, dir: dir, log: log, groups: map[string]cgroup.Limits{}}
	t.removeOldTrees()
	return t, nil
}

// findDisks finds the devices that I/O limits will apply to, and has the kernel count I/O on them.
func (t *cgroupTree) findDisks() (err error) {
	t.disks, err = cgroup.Disks(string(t.dir))
	if err != nil {
		return err
	}
	return t.CountIO(t.disks)
}

// treeList is the file cgroups.json. It names the cgroup trees that workers on this directory have
// made and not removed, since a worker that starts from another cgroup could not find them.
type treeList struct {
	Version int            `json:"version"`
	Roots   []cgroup.Paths `json:"roots"`
}

// removeOldTrees removes earlier workers' trees that are empty by now, and lists those that remain.
func (t *cgroupTree) removeOldTrees() {
	var list treeList
	if data, err := os.ReadFile(t.dir.treeList()); err == nil {
		_ = json.Unmarshal(data, &list) // only a power cut damages the file, and that ends the cgroups too
	}
	var remaining []cgroup.Paths
	for _, root := range list.Roots {
		if reflect.DeepEqual(root, t.Root) {
			continue
		}
		if err := cgroup.RemoveTree(root.Without(t.Root)); err != nil {
			remaining = append(remaining, root)
		}
	}
	list = treeList{Version: 1, Roots: append(remaining, t.Root)}
	if err := writeJSON(t.dir.treeList(), list); err != nil {
		t.log.Warn("cannot list the cgroups for a later start to remove", "error", err)
	}
}

var unsafeInName = regexp.MustCompile(`[^\w@-]`)

// groupDir names a group's cgroup. People can read the first part, and the hash keeps it unique.
func groupDir(name string) string {
	return fmt.Sprintf("%.40s-%.8x", unsafeInName.ReplaceAllString(name, "_"), sha256.Sum256([]byte(name)))
}

// pathsOf returns where an attempt's cgroup goes.
func (t *cgroupTree) pathsOf(group string, id ID) cgroup.Paths {
	return t.Jobs().Child(groupDir(group)).Child(id.String())
}

func (t Totals) cgroup() cgroup.Limits {
	return cgroup.Limits{CPUs: t.CPUs, Memory: t.MemoryBytes, Pids: t.Pids}
}

// capCPUs keeps a CPU limit within those of the cgroups above it, as cgroup v1 insists. A limit of 0 is none.
func (t *cgroupTree) capCPUs(cpus float64, above ...float64) float64 {
	for _, limit := range append(above, t.MaxCPUs) {
		if limit > 0 {
			cpus = min(cpus, limit)
		}
	}
	return cpus
}

// setTotals limits all jobs together.
func (t *cgroupTree) setTotals(totals Totals) error {
	totals.CPUs = t.capCPUs(totals.CPUs)
	return t.Jobs().Update(totals.cgroup())
}

// create makes an attempt's cgroup, and brings that of its group up to date. all is the totals of all jobs.
func (t *cgroupTree) create(paths cgroup.Paths, limits Limits, group Group, all Totals) error {
	totals := group.Totals
	totals.CPUs = t.capCPUs(totals.CPUs, all.CPUs)
	shared := totals.cgroup()
	shared.Weight = cmp.Or(group.Share, 1)
	if err := t.setGroupTotals(group.Name, shared); err != nil {
		t.log.Error("cannot set a group's totals", "group", group.Name, "error", err)
		return fmt.Errorf("%w new totals for the jobs of %q while those that are running exceed them", ErrUnsupported, group.Name)
	}
	own := cgroup.Limits{
		CPUs:        t.capCPUs(limits.CPUs, totals.CPUs, all.CPUs),
		Memory:      limits.MemoryBytes,
		IO:          limits.IOBytesPerSecond,
		Pids:        limits.Pids,
		Indivisible: true,
	}
	if own.IO > 0 {
		own.Disks = t.disks
	}
	return paths.Create(own)
}

// setGroupTotals makes a group's cgroup if that is new, and sets its limits.
func (t *cgroupTree) setGroupTotals(name string, totals cgroup.Limits) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	before, known := t.groups[name]
	if known && reflect.DeepEqual(before, totals) {
		return nil
	}
	paths, err := t.AddGroup(groupDir(name))
	if err != nil {
		return err
	}
	if err := paths.Update(totals); err != nil {
		_ = paths.Update(before) // these limits were valid a moment ago
		return err
	}
	t.groups[name] = totals
	return nil
}
