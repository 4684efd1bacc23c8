package cgroup

import (
	"os"
	"path/filepath"
)

// OOMWatch tells whether a group has lost a process to the OOM killer, and by whose limit. It lasts
// as long as the process that made it.
type OOMWatch struct {
	// Alarm signals that a kill may have happened or be about to, and that the kernel will leave
	// the rest of the group running.
	Alarm chan struct{}

	group  *Group
	counts []func() int64 // for the group, then each of its ancestors
}

// WatchOOM watches the group's limit and those of its nearest ancestors, levels in all.
func (g *Group) WatchOOM(levels int) (*OOMWatch, error) {
	w := &OOMWatch{Alarm: make(chan struct{}, 1), group: g}
	alarm := func() {
		select {
		case w.Alarm <- struct{}{}:
		default:
		}
	}
	path := g.paths.dir(Memory)
	_, hasV1 := g.paths.V1[Memory]
	if len(g.paths.V1) > 0 && !hasV1 {
		return w, nil
	}
	for range levels + 1 {
		dir, err := os.OpenRoot(path)
		if err != nil {
			return nil, err
		}
		count, err := g.paths.backend().watchLimit(dir, alarm)
		if err != nil {
			return nil, err
		}
		w.counts = append(w.counts, count)
		path = filepath.Dir(path)
		alarm = nil
	}
	return w, nil
}

// Killed reports whether the OOM killer has taken one of the group's processes.
func (w *OOMWatch) Killed() bool {
	return w.group.paths.backend().oomKills(w.group.of(Memory)) > 0
}

// Level returns the nearest level whose limit was hit: 0 is the group itself, and -1 none of those
// watched.
func (w *OOMWatch) Level() int {
	for level := range len(w.counts) - 1 {
		own := w.counts[level]()
		if len(w.group.paths.V1) > 0 {
			own -= w.counts[level+1]() // v1 notifies a group of its ancestors' events too
		}
		if own > 0 {
			return level
		}
	}
	return -1
}
