package worker

import (
	"time"

	"github.com/jobd/jobd/worker/internal/diskuse"
)

const (
	// censusTimeout bounds the wait for the walks of a census. So does a fall of 1/censusFall of what was free.
	censusTimeout = 2 * time.Second
	censusFall    = 8
	// Of a filler's attempts, those are spared that have less than 1/sparedFraction of what the largest has.
	sparedFraction = 8
)

// census is a check of all the attempts at once, after which the guard can say who is filling the disk.
type census struct {
	// fallen is the watch's count when the last one began.
	fallen diskuse.Amount
	// began and free are set while one is open.
	began time.Time
	free  diskuse.Amount
}

func (c census) isOpen() bool { return !c.began.IsZero() }

// room returns how much more the free space may fall before the next census. The guard's room does not count what has
// been written since the last, which could be any one group's.
func (c census) room(guardsRoom, fallen diskuse.Amount) diskuse.Amount {
	return guardsRoom.Minus(fallen.Minus(c.fallen))
}

// isOverdue reports whether there is no more time to wait for the walks that are still going on.
func (c census) isOverdue(free diskuse.Amount, now time.Time) bool {
	fall := c.free.Minus(free)
	return now.Sub(c.began) > censusTimeout || fall.Bytes > c.free.Bytes/censusFall || fall.Inodes > c.free.Inodes/censusFall
}

// findFillers opens a census when one is due, and ends it with the guard's verdicts. It needs w.mu.
func (w *diskWatch) findFillers(now time.Time) {
	if !w.census.isOpen() {
		room := w.census.room(w.guard.Room(w.space), w.fallen)
		if room.Bytes > 0 && room.Inodes > 0 {
			return
		}
		w.census = census{fallen: w.fallen, began: now, free: w.space.Free}
		for _, g := range w.gauges {
			if !g.walking && g.fault == "" {
				w.check(g, now)
			}
		}
	}
	if w.isWalking() && !w.census.isOverdue(w.space.Free, now) {
		return
	}
	w.census.began = time.Time{}
	verdicts := w.guard.Judge(w.space)
	w.publish() // before any attempt ends, so that none of a filler's takes its place
	for _, verdict := range verdicts {
		w.stopFiller(verdict, now)
	}
}

func (w *diskWatch) isWalking() bool {
	for _, g := range w.gauges {
		if g.walking {
			return true
		}
	}
	return false
}

// stopFiller stops those of a group's attempts that are large and still growing. If what one has is mostly output, its
// log only stops growing.
func (w *diskWatch) stopFiller(verdict diskuse.Verdict, now time.Time) {
	w.log.Warn("a user's jobs are filling the disk, so those that are writing are stopped and the next ones wait", "user", verdict.User)
	sizeOf := func(g *diskGauge) int64 { return g.charged().Bytes }
	fault := "was filling the server's disk"
	if verdict.Inodes {
		sizeOf = func(g *diskGauge) int64 { return g.charged().Inodes }
		fault = "was using up the inodes of the server's disk"
	}
	var growing []*diskGauge
	var largest, sum int64
	for _, g := range w.gauges {
		if g.group() == verdict.User && g.isGrowing(now) {
			growing = append(growing, g)
			largest = max(largest, sizeOf(g))
			sum += sizeOf(g)
		}
	}
	if sum <= verdict.Added/sparedFraction {
		return // it was done by attempts that have ended or are idle
	}

	for _, g := range growing {
		output := g.output
		switch {
		case sizeOf(g) <= largest/sparedFraction:
		case !verdict.Inodes && !g.outputCapped && output > sizeOf(g)/2:
			g.outputCapped = true
			w.tasks.Go(func() { _ = g.attempt.ShrinkOutput(output) }) // if this fails, the log's own reserve still holds
		default:
			g.stop(fault)
		}
	}
}
