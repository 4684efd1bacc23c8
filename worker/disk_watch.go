package worker

import (
	"fmt"
	"log/slog"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/worker/internal/diskuse"
)

const (
	// The watch looks again before a job could have used up the room that there is, at these rates.
	bytesPerSecond  = 4 << 30
	inodesPerSecond = 400_000
	// shortestLook and longestLook bound the pause between two looks.
	shortestLook = 10 * time.Millisecond
	longestLook  = time.Second
	maxWalks     = 32
)

// diskWatch holds the running attempts to their disk limits, and keeps any group from filling the disk.
//
// It polls only the filesystem's free space, which is cheap. It walks an attempt's files once the free space has
// fallen by as much as that attempt had room for, and then only if the attempt has used the CPU.
type diskWatch struct {
	dir *os.File // on the filesystem
	log *slog.Logger

	latest  atomic.Pointer[Disk]
	woken   chan struct{}
	closing chan struct{}
	tasks   sync.WaitGroup // the loop and the walks
	walks   chan struct{}  // holds a value for each walk

	mu          sync.Mutex // guards the rest, and each gauge
	gauges      map[*Attempt]*diskGauge
	groupLimits map[string]int64
	guard       *diskuse.Guard
	space       diskuse.Space
	// fallen adds up every fall of the free space. When its bytes reach checkAt, some attempt may be past a limit.
	fallen  diskuse.Amount
	checkAt int64
	sweptAt time.Time
	census  census
}

// startDiskWatch watches the filesystem that holds a directory, until close.
func startDiskWatch(dir *os.File, log *slog.Logger) *diskWatch {
	w := &diskWatch{
		dir:     dir,
		log:     log,
		woken:   make(chan struct{}, 1),
		closing: make(chan struct{}),
		walks:   make(chan struct{}, maxWalks),
		gauges:  map[*Attempt]*diskGauge{},
		guard:   diskuse.NewGuard(),
	}
	w.latest.Store(&Disk{})
	pause := w.look()
	w.tasks.Go(func() {
		for {
			select {
			case <-time.After(pause):
			case <-w.woken:
			case <-w.closing:
				return
			}
			pause = w.look()
		}
	})
	return w
}

func (w *diskWatch) close() {
	close(w.closing)
	w.tasks.Wait()
}

// wake has the watch look again at once, and at every attempt. It needs w.mu.
func (w *diskWatch) wake() {
	w.checkAt = 0
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// add begins to watch an attempt. An adopted one is measured at once.
func (w *diskWatch) add(a *Attempt, adopted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	g := &diskGauge{attempt: a, checkedAt: time.Now(), fallen: w.fallen.Bytes}
	w.gauges[a] = g
	if adopted && a.shim.conn != nil {
		w.check(g, g.checkedAt)
	}
	_, hasGroupLimit := w.groupLimits[g.group()]
	wasAsleep := len(w.gauges) == 1 && w.pause() < longestLook
	if a.manifest.DiskLimit > 0 || hasGroupLimit || wasAsleep {
		w.wake()
	}
}

// finish ends the watch of an attempt that has left some files. It returns why the attempt was told to stop, if it was.
func (w *diskWatch) finish(a *Attempt, left diskuse.Amount, output int64) (fault string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	g := w.gauges[a]
	delete(w.gauges, a)
	if g.fault == "" { // a filler's last writes have been judged with the rest
		before := g.charged()
		g.kept = left
		g.output = output
		w.guard.Add(g.group(), g.charged().Minus(before))
	}
	return g.fault
}

// look reads the free space, acts on it, and returns the pause before the next look.
func (w *diskWatch) look() time.Duration {
	space, err := diskuse.SpaceOf(w.dir)
	if err != nil {
		return longestLook
	}
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fallen = w.fallen.Plus(w.space.Free.Minus(space.Free).AtLeast(diskuse.Amount{}))
	w.space = space

	sweep := now.Sub(w.sweptAt) >= longestLook
	if sweep {
		w.sweptAt = now
	}
	if sweep || w.fallen.Bytes >= w.checkAt {
		w.checkDue(now, sweep)
	}
	w.guard.Relax(space, now)
	w.findFillers(now)
	w.publish()
	if len(w.gauges) == 0 {
		return longestLook
	}
	return w.pause()
}

// pause returns how long it is until an attempt could be past a limit, or a group could be a filler.
func (w *diskWatch) pause() time.Duration {
	room := w.census.room(w.guard.Room(w.space), w.fallen)
	bytes := min(room.Bytes, w.checkAt-w.fallen.Bytes)
	seconds := min(float64(bytes)/bytesPerSecond, float64(room.Inodes)/inodesPerSecond, longestLook.Seconds())
	return max(shortestLook, time.Duration(seconds*float64(time.Second)))
}

// checkDue checks the attempts that may be past a limit and, in a sweep, those that are due in any case. It sets checkAt.
func (w *diskWatch) checkDue(now time.Time, sweep bool) {
	var byGroup map[string]int64
	if len(w.groupLimits) > 0 {
		byGroup = w.keptByGroup()
	}
	w.checkAt = math.MaxInt64
	for a, g := range w.gauges {
		room := int64(math.MaxInt64 / 2)
		if limit := a.manifest.DiskLimit; limit > 0 {
			room = limit - g.kept.Bytes
		}
		if limit, ok := w.groupLimits[g.group()]; ok {
			room = min(room, limit-byGroup[g.group()])
		}
		room = max(0, room)
		due := w.fallen.Bytes > g.fallen+room || (sweep && g.isRoutineDue(now))
		if due && g.mayWalk(now) {
			w.check(g, now)
		}
		if g.fault == "" {
			w.checkAt = min(w.checkAt, g.fallen+room+1)
		}
	}
}

// keptByGroup needs w.mu.
func (w *diskWatch) keptByGroup() map[string]int64 {
	byGroup := map[string]int64{}
	for _, g := range w.gauges {
		byGroup[g.group()] += g.kept.Bytes + g.output
	}
	return byGroup
}

// check begins a walk of an attempt's files, unless the attempt has been idle. It needs w.mu.
func (w *diskWatch) check(g *diskGauge, now time.Time) {
	g.checkedAt = now
	g.fallen = w.fallen.Bytes
	touched := g.attempt.touched.Swap(false)
	if g.hasRun() || touched || g.attempt.StoredOutput() != g.output {
		g.walking = true
		w.tasks.Go(func() { w.walk(g) })
	}
}

func (w *diskWatch) walk(g *diskGauge) {
	w.walks <- struct{}{}
	defer func() { <-w.walks }()
	a := g.attempt
	began := time.Now()
	m := diskuse.Measurement{Progress: func(soFar diskuse.Amount) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if more := soFar.AtLeast(g.kept); more != g.kept {
			w.update(g, more, g.outside)
		}
	}}
	if group := a.manifest.Cgroup; group != nil {
		m.AddOpenFiles(group.Processes(), w.dir, time.Unix(0, a.view.Get().StartedAt))
	}
	for _, dir := range append(a.scratchDirs(), a.Dir()) {
		m.AddTree(dir)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	g.walking = false
	g.walkEnded = time.Now()
	g.walkTook = g.walkEnded.Sub(began)
	w.update(g, m.Kept, m.Outside())
	if a.manifest.DiskLimit > 0 || len(w.groupLimits) > 0 || w.census.isOpen() {
		w.wake()
	}
}

// update takes in a measurement, and stops an attempt that is past a limit. It needs w.mu.
func (w *diskWatch) update(g *diskGauge, kept, outside diskuse.Amount) {
	a := g.attempt
	if w.gauges[a] != g {
		return
	}
	before := g.charged()
	g.kept = kept
	g.outside = outside
	g.output = a.StoredOutput()
	a.diskBytes.Store(kept.Bytes)
	change := g.charged().Minus(before)
	w.guard.Add(g.group(), change)
	if change.Bytes <= 0 && change.Inodes <= 0 {
		return
	}
	g.grewAt = time.Now()

	groupLimit, hasGroupLimit := w.groupLimits[g.group()]
	switch {
	case a.manifest.DiskLimit > 0 && kept.Bytes > a.manifest.DiskLimit:
		g.stop(overLimit(a.manifest.DiskLimit))
	case hasGroupLimit && w.keptByGroup()[g.group()] > groupLimit:
		g.stop(fmt.Sprintf("took the jobs of %q past their total of disk space", g.group()))
	}
}

// publish shows how the disk stands, and logs when it becomes low or stops being so. It needs w.mu.
func (w *diskWatch) publish() {
	disk := &Disk{
		Bytes:      w.space.Size.Bytes,
		FreeBytes:  w.space.Free.Bytes,
		Inodes:     w.space.Size.Inodes,
		FreeInodes: w.space.Free.Inodes,
		Low:        w.space.IsNearlyLow(),
		Full:       w.space.IsFull(),
		Fillers:    w.guard.Fillers(),
	}
	disk.Low = disk.Low || len(disk.Fillers) > 0
	before := w.latest.Swap(disk)
	switch {
	case (disk.Low && !before.Low) || (disk.Full && !before.Full):
		w.log.Warn(disk.Warning())
	case before.Low && !disk.Low:
		w.log.Info("the disk has room again")
	}
}
