package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// hierarchy is one mounted cgroup tree.
type hierarchy struct {
	top string // where it is mounted
	own string // this process's group in it
}

// unused are the v1 controllers that limit no job, but without whose mounts the JVM ignores all the others.
var unused = []Controller{"cpuset", "cpuacct"}

// findHierarchies returns the unified hierarchy, and those of the controllers that are bound to v1.
func findHierarchies() (unified hierarchy, v1 map[Controller]hierarchy, err error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return unified, nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return unified, nil, err
	}
	unified, found := findHierarchy(string(membership), mounts, "")
	if !found {
		return unified, nil, errors.New("no cgroup v2 hierarchy is mounted")
	}
	v1 = map[Controller]hierarchy{}
	for _, controller := range slices.Concat(controllers, unused) {
		if h, found := findHierarchy(string(membership), mounts, controller.V1Name()); found {
			v1[controller] = h
		}
	}
	return unified, v1, nil
}

// V1Name returns what cgroup v1 calls the controller.
func (c Controller) V1Name() string {
	if c == IO {
		return "blkio"
	}
	return string(c)
}

// findHierarchy finds a v1 controller's hierarchy or, given no name, the unified one.
func findHierarchy(membership string, mounts []*mountinfo.Info, name string) (hierarchy, bool) {
	listed := func(list string) bool { return slices.Contains(strings.Split(list, ","), name) }
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 || !listed(fields[1]) {
			continue
		}
		for _, mount := range mounts {
			matches := listed(mount.VFSOptions) || (name == "" && mount.FSType == "cgroup2")
			rest, err := filepath.Rel(mount.Root, fields[2])
			if matches && err == nil && filepath.IsLocal(rest) {
				return hierarchy{top: mount.Mountpoint, own: filepath.Join(mount.Mountpoint, rest)}, true
			}
		}
	}
	return hierarchy{}, false
}

// under returns the directory of the group named parent, as /proc/self/cgroup would write it, or of
// this process's own group if parent is empty.
func (h hierarchy) under(parent string) (string, error) {
	if parent == "" {
		return h.own, nil
	}
	dir := filepath.Join(h.top, filepath.Clean("/"+parent))
	if _, err := os.Stat(dir); err != nil {
		return "", fmt.Errorf("the parent cgroup must exist: %w", err)
	}
	return dir, nil
}
