package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

// treeList is the file cgroups.json. It names the cgroup trees that workers on this directory have
// made and not removed, since a worker that starts from another cgroup could not find them.
type treeList struct {
	Version int            `json:"version"`
	Roots   []cgroup.Paths `json:"roots"`
}

func (w *Worker) treeListPath() string { return filepath.Join(w.dir, "cgroups.json") }

func (w *Worker) openCgroups(parent string) (err error) {
	var dir unix.Stat_t
	if err := unix.Stat(w.dir, &dir); err != nil {
		return err
	}
	w.cgroups, err = cgroup.NewTree(parent, fmt.Sprintf("jobd-%x-%x", dir.Dev, dir.Ino))
	if err != nil {
		return err
	}
	w.sweepTrees()
	return nil
}

// sweepTrees removes the other trees that are empty by now, and lists those that remain.
func (w *Worker) sweepTrees() {
	var list treeList
	if data, err := os.ReadFile(w.treeListPath()); err == nil {
		_ = json.Unmarshal(data, &list) // only a power cut damages it, and that ends the cgroups too
	}
	list.Version = 1
	list.Roots = slices.DeleteFunc(list.Roots, func(root cgroup.Paths) bool {
		return reflect.DeepEqual(root, w.cgroups.Root) || cgroup.RemoveTree(root.Without(w.cgroups.Root)) == nil
	})
	list.Roots = append(list.Roots, w.cgroups.Root)
	if err := writeJSON(w.treeListPath(), list); err != nil {
		w.log.Warn("cannot list the cgroups for a later start to remove", "error", err)
	}
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	return errors.Join(err, os.WriteFile(path, data, 0o600))
}
