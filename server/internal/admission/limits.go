package admission

import (
	"cmp"
	"fmt"

	"github.com/docker/go-units"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/worker"
)

// limitKinds says which limits a request is given and held to. The limit on output always applies.
type limitKinds struct{ cpus, memory, io, pids, disk bool }

var allLimits = limitKinds{cpus: true, memory: true, io: true, pids: true, disk: true}

// applyLimits gives a request the default for each limit that it leaves open, and refuses one above the user's ceiling.
func applyLimits(user policy.User, request *jobv1.RunJobRequest, defaults worker.Limits, kinds limitKinds) error {
	request.Limits = cmp.Or(request.GetLimits(), &jobv1.Limits{})
	asked := request.GetLimits()
	entry := user.GetPolicy()
	return cmp.Or(
		limit[float64]{"cpus", kinds.cpus, defaults.CPUs, entry.MaxCpus, formatNumber[float64]}.apply(user, &asked.Cpus),
		limit[int64]{"memory", kinds.memory, defaults.MemoryBytes, entry.MaxMemoryBytes, formatSize}.apply(user, &asked.MemoryBytes),
		limit[int64]{"io", kinds.io, defaults.IOBytesPerSecond, entry.MaxIoBytesPerSecond, formatSize}.apply(user, &asked.IoBytesPerSecond),
		limit[int64]{"pids", kinds.pids, defaults.Pids, entry.MaxPids, formatNumber[int64]}.apply(user, &asked.Pids),
		limit[int64]{"output", true, defaults.OutputBytes, entry.MaxOutputBytes, formatSize}.apply(user, &asked.OutputBytes),
		limit[int64]{"disk", kinds.disk, defaults.DiskBytes, entry.MaxDiskBytes, formatSize}.apply(user, &asked.DiskBytes),
	)
}

func formatNumber[T int64 | float64](n T) string { return fmt.Sprint(n) }

func formatSize(bytes int64) string { return units.BytesSize(float64(bytes)) }

// limit is the rule for one kind of limit. A value of 0 is unlimited.
type limit[T int64 | float64] struct {
	name     string
	applies  bool
	standard T
	// granted is the max_ key of the user's entry, or nil.
	granted *T
	format  func(T) string
}

// ceiling returns the most that a user may ask for. Without a grant, that is the default for all but admins.
func (l limit[T]) ceiling(user policy.User) T {
	switch {
	case l.granted != nil:
		return *l.granted
	case user.IsAdmin():
		return 0
	}
	return l.standard
}

func (l limit[T]) apply(user policy.User, asked **T) error {
	ceiling := l.ceiling(user)
	exceeds := func(n T) bool { return ceiling > 0 && (n == 0 || n > ceiling) }
	switch {
	case !l.applies:
	case *asked == nil && exceeds(l.standard):
		*asked = new(ceiling)
	case *asked == nil:
		*asked = new(l.standard)
	case exceeds(**asked):
		return policy.Denied("the most that you may ask for as a job's %s limit is %s; an admin raises that with max_%[1]s",
			l.name, l.format(ceiling))
	}
	return nil
}
