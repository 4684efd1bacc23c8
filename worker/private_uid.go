package worker

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/jobd/jobd/worker/internal/sandbox"
)

// withPrivateUID returns an account whose jobs have a uid and a gid of their own on the host; see [Spec.PrivateUID].
func (a account) withPrivateUID(id int) (account, error) {
	if a.ids == nil {
		return a, &FeatureError{Feature: "a uid of the job's own", Cause: errNeedsRoot}
	}
	uids, gids := ownIDRanges()
	if !uids.holds(id) || !gids.holds(id) {
		return a, &FeatureError{Feature: "a uid of the job's own", Cause: fmt.Errorf("the worker's user namespace lacks the id %d", id)}
	}
	alias := &sandbox.Alias{UID: a.ids.UID, GID: a.ids.GID, UIDMap: uids.mapWith(a.ids.UID, id), GIDMap: gids.mapWith(a.ids.GID, id)}
	return account{name: a.name, ids: &sandbox.Account{UID: id, GID: id, Groups: []uint32{uint32(id)}, Alias: alias}}, nil
}

// idRanges is the uids, or the gids, that exist in this process's user namespace.
type idRanges []idRange

// idRange is the ids from first up to, and without, end.
type idRange struct{ first, end int }

var ownIDRanges = sync.OnceValues(func() (uids, gids idRanges) {
	return readIDRanges("/proc/self/uid_map"), readIDRanges("/proc/self/gid_map")
})

func readIDRanges(path string) idRanges {
	text, err := os.ReadFile(path)
	if err != nil { // a kernel without user namespaces has all the ids
		return idRanges{{0, 1<<32 - 1}}
	}
	var ranges idRanges
	for line := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil {
			ranges = append(ranges, idRange{first, first + count})
		}
	}
	return ranges
}

func (ranges idRanges) holds(id int) bool {
	return slices.ContainsFunc(ranges, func(r idRange) bool { return r.first <= id && id < r.end })
}

// mapWith returns the text of a uid_map in which private appears as alias, and every other id but alias as itself.
func (ranges idRanges) mapWith(alias, private int) string {
	text := fmt.Sprintln(alias, private, 1)
	for _, r := range ranges {
		first := r.first
		for _, hole := range []int{min(alias, private), max(alias, private), r.end} {
			if hole < first || hole > r.end {
				continue
			}
			if hole > first {
				text += fmt.Sprintln(first, first, hole-first)
			}
			first = hole + 1
		}
	}
	return text
}

// probeUserNamespace says why this host lets nothing make a user namespace. The shim that it starts has no job, and exits.
func probeUserNamespace(shim string) error {
	probe := exec.Command(shim)
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
	if err := probe.Start(); err != nil {
		return err
	}
	_ = probe.Wait()
	return nil
}
