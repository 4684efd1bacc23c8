package worker

import (
	"time"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/diskuse"
)

const (
	// routineFactor keeps the routine walks of an attempt's files to a hundredth of the time.
	routineFactor = 100
	// growingFor is how long an attempt counts as growing after it was last seen to.
	growingFor = 5 * time.Second
)

// diskGauge is what the [diskWatch] knows of one running attempt. The watch's mutex guards it.
type diskGauge struct {
	attempt *Attempt

	kept    diskuse.Amount // what counts toward its own limit
	outside diskuse.Amount // what it is writing elsewhere on the disk
	output  int64
	grewAt  time.Time
	// outputCapped is set once its log has been kept from growing.
	outputCapped bool
	// fault is set once it has been told to stop; see [diskRecord].
	fault string

	// checkedAt is when it was last found idle, or its last walk began. fallen was then the watch's count.
	checkedAt time.Time
	fallen    int64
	cpuTime   time.Duration
	walking   bool
	walkEnded time.Time
	walkTook  time.Duration
}

func (g *diskGauge) group() string { return g.attempt.manifest.Group }

// charged is what counts toward filling the disk. Output that has been capped no longer does.
func (g *diskGauge) charged() diskuse.Amount {
	files := g.kept.Plus(g.outside)
	if g.outputCapped {
		return files
	}
	return files.Plus(diskuse.Amount{Bytes: g.output})
}

// mayWalk keeps even urgent walks to half of the time.
func (g *diskGauge) mayWalk(now time.Time) bool {
	return !g.walking && g.fault == "" && now.Sub(g.walkEnded) >= g.walkTook
}

// isRoutineDue reports whether the attempt may have changed its files, and has not been measured for a while.
// That finds what the disk's free space hides, as when one job deletes while another writes.
func (g *diskGauge) isRoutineDue(now time.Time) bool {
	a := g.attempt
	mayHaveWritten := a.manifest.Cgroup == nil || a.touched.Load() || a.sampler.activity.busySince(g.checkedAt)
	return mayHaveWritten && now.Sub(g.walkEnded) >= routineFactor*g.walkTook
}

// hasRun reports whether the attempt's processes have used the CPU since the last call. Without that they wrote nothing.
func (g *diskGauge) hasRun() bool {
	group := g.attempt.manifest.Cgroup
	if group == nil {
		return true
	}
	before := g.cpuTime
	g.cpuTime = group.CPUTime()
	return g.cpuTime != before
}

func (g *diskGauge) isGrowing(now time.Time) bool { return g.walking || now.Sub(g.grewAt) < growingFor }

// stop kills the attempt. It does not wait, since the shim may be frozen.
func (g *diskGauge) stop(fault string) {
	if g.fault != "" {
		return
	}
	g.fault = fault
	go g.attempt.shim.send(control.Command{Stop: &control.Stop{Cause: control.OutOfDisk}})
}
