package worker

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// status turns a record into a status. For a job that is still running, it leaves the usage out.
func (r record) status() Status {
	status := Status{
		State:       r.state(),
		OutputBytes: r.Output.End,
		Runtime:     r.Manifest.Runtime,
		ImageDigest: r.Manifest.Image,
		Note:        r.Manifest.Note,
		Warm:        r.Manifest.Warm,
		Paused:      r.Pause.Paused && r.Exit == nil,
		PausedFor:   r.Pause.Total,
	}
	for _, text := range r.Addresses {
		if address, err := netip.ParseAddr(text); err == nil {
			status.Addresses = append(status.Addresses, address)
		}
	}
	if r.StartedAt != 0 {
		status.StartedAt = time.Unix(0, r.StartedAt)
	}
	if r.Exit != nil {
		r.describeEnd(&status)
	}
	return status
}

func (r record) state() State {
	switch {
	case r.Exit != nil && r.failed():
		return Failed
	case r.Exit != nil:
		return Stopped
	case r.Stopping != "":
		return Stopping
	case r.StartedAt != 0:
		return Started
	default:
		return Created
	}
}

// failed reports whether an attempt that has ended could not start, or was lost.
func (r record) failed() bool {
	lost := r.Exit.Lost || r.lostFiles() || r.Stopping == control.Expired
	return lost || r.Exit.StartError != nil
}

// lostFiles reports whether a job that ended by itself has files that are missing, or may be damaged.
func (r record) lostFiles() bool {
	return r.ranItsCourse() && (r.Exit.Unfetched != "" || r.Exit.Unsynced != "")
}

// ranItsCourse reports whether nothing has cut the attempt short.
func (r record) ranItsCourse() bool { return r.Stopping == "" || r.Stopping == control.Idle }

// describeEnd fills in the fields of a final status.
func (r record) describeEnd(s *Status) {
	exit := r.Exit
	s.FilesSynced = exit.Synced
	s.DiskBytes = r.Disk.Kept
	s.EndedAt = time.Unix(0, exit.At)
	s.Usage = newUsage(exit.Usage, r.Network)
	s.StdoutTruncated = exit.Truncated[control.Stdout]
	s.StderrTruncated = exit.Truncated[control.Stderr]
	s.Reason, s.Message = r.outcome()
	if s.Reason == Checkpointed {
		return // its processes were killed only once they were saved, which says nothing of the job
	}
	if s.State == Stopped && r.StartedAt != 0 && !r.Manifest.isSandbox() {
		s.ExitCode = new(exit.Code)
		s.Signal = syscall.Signal(exit.Signal)
	}
	switch s.Reason {
	case Lost:
		s.FilesRefused = exit.FilesRefused && !exit.Lost && r.lostFiles()
	case StartFailed:
		s.StartFailure = StartFailure(exit.StartError.Fault)
	case OOMKilled:
		s.ExitCode = new(128 + int(unix.SIGKILL))
	default:
	}
	if exit.OOM == nil { // an OOM kill ends all of a job's processes, so none was left over
		describeLeftovers(exit.Leftovers, s)
	}
	if !s.Succeeded() {
		s.Obstacles = r.obstacles()
	}
}

// outcome returns why the attempt ended. Where several things happened, the first case is the one that counts.
func (r record) outcome() (_ Reason, message string) {
	exit := r.Exit
	ending := r.describeExit()
	switch {
	case exit.Lost:
		return Lost, cmp.Or(exit.Vanished, "its shim or its machine vanished") + ", so how it ended is not known"
	case r.Stopping == control.Expired:
		return Lost, "was killed when its lease ran out"
	case r.lostFiles():
		return Lost, ending
	case exit.StartError != nil:
		return StartFailed, exit.StartError.Message
	case r.Stopping == control.Checkpointed:
		return Checkpointed, "was checkpointed"
	case exit.OOM != nil:
		return OOMKilled, r.describeOOM()
	case r.Stopping == control.OutOfDisk, r.ranItsCourse() && r.Disk.Fault != "":
		return OutOfDisk, fmt.Sprintf("%s, and %s", cmp.Or(r.Disk.Fault, "ran out of disk space"), ending)
	case r.Stopping == control.TimedOut:
		return TimedOut, fmt.Sprintf("ran out of its %v, and %s", r.Manifest.Timeout, ending)
	case r.Stopping == control.OutOfCPUTime:
		return OutOfCPUTime, fmt.Sprintf("used up its %v of CPU time, and %s", r.Manifest.CPUTime, ending)
	case r.Stopping == control.Idle:
		return Idle, fmt.Sprintf("went unused for %v, and %s", r.Manifest.IdleTimeout, ending)
	case r.Stopping == control.ExecStuck:
		return Cancelled, "was stopped because a command in it could not be ended at its timeout"
	case r.Stopping == control.Shutdown:
		return Shutdown, "was stopped for a shutdown, and " + ending
	case r.Stopping != "":
		return Cancelled, "was stopped, and " + ending
	case exit.Signal != 0:
		return Signaled, ending
	case exit.Unwritten != "":
		return OutputFailed, ending
	default:
		return Exited, ending
	}
}

// describeExit says how the main process ended, and what went wrong with the job's files.
func (r record) describeExit() string {
	exit := r.Exit
	var text string
	switch {
	case r.StartedAt == 0:
		text = "never began"
	case r.Manifest.isSandbox():
		text = "was closed"
	case exit.Signal != 0:
		text = fmt.Sprintf("was ended by signal %d (%v)", exit.Signal, syscall.Signal(exit.Signal))
	default:
		text = fmt.Sprintf("exited with code %d", exit.Code)
	}
	switch {
	case exit.Unfetched != "":
		return text + ", but its files could not be fetched: " + exit.Unfetched
	case exit.Unsynced != "":
		return text + ", but its files could not be synced: " + exit.Unsynced
	case exit.Unwritten != "":
		return text + ", but a file lacks some of its output: " + exit.Unwritten
	default:
		return text
	}
}

func (r record) obstacles() Obstacles {
	exit := r.Exit
	seen := exit.Obstacles
	return Obstacles{
		MemoryLimit:  exit.OOM != nil && exit.OOM.Level == control.JobLevel,
		SharedMemory: exit.OOM != nil && exit.OOM.Level != control.JobLevel && !r.Manifest.ReservesMemory,
		DiskLimit:    r.Disk.Fault == overLimit(r.Manifest.DiskLimit),
		PidsLimit:    exit.Usage.ForksDenied > 0,
		Network:      seen.Network,
		Denied:       seen.Denied,
		Unwritable:   seen.Unwritable,
		NotInTmp:     seen.NotInTmp,
		NotShown:     seen.NotShown,
		TmpBytes:     seen.TmpBytes,
	}
}

// describeOOM says which process the kernel killed, and whose memory limit was reached.
func (r record) describeOOM() string {
	victim := "one of its processes"
	if event := r.Trace.Victim; event != nil {
		victim = fmt.Sprintf("%q (pid %d)", event.Command, event.PID)
	}
	limit := "the host, or a cgroup around the whole service, ran out of memory"
	level := r.Exit.OOM.Level
	if level >= 0 && level < control.Levels {
		limit = [...]string{
			control.JobLevel:    "the job reached its",
			control.GroupLevel:  fmt.Sprintf("the jobs of %q together reached their", r.Manifest.Group),
			control.WorkerLevel: "all jobs together reached the service's",
		}[level] + " memory limit of " + units.BytesSize(float64(r.Manifest.MemoryLimits[level]))
	}
	return fmt.Sprintf("the kernel killed %s because %s", victim, limit)
}
