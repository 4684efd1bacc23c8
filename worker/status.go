package worker

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/internal/trace"
)

// Status is how an attempt stands. The fields from Reason on are set once State is final.
type Status struct {
	State       State
	StartedAt   time.Time // zero if the program never ran
	Usage       Usage
	OutputBytes int64        // all that it wrote, kept or not
	Runtime     string       // its name
	ImageDigest string       // that of [Spec.Image]
	Addresses   []netip.Addr // if its network is [Bridged]
	Note        string       // [Spec.Note]

	Reason  Reason
	EndedAt time.Time
	// ExitCode is nil if the attempt never ran, was lost or was checkpointed. After a signal it is 128 + Signal.
	ExitCode *int
	Signal   syscall.Signal
	// Message says in a sentence how it ended.
	Message      string
	StartFailure StartFailure
	Obstacles    Obstacles
	// Killed names the processes that outlived the main one and had to be killed, those at work first.
	// It holds at most 16, and Message counts them all.
	Killed []KilledProcess
	// FilesRefused qualifies [Lost]: the job ran to its end and its machine is sound, but its files could
	// not be fetched for a cause that another attempt would meet again, such as their size.
	FilesRefused bool
	// FilesSynced is whether the job's directory has been synced to disk. If that was tried and failed, a job
	// that was not being stopped is [Lost]. Nobody has tried if the job never began, or if its shim vanished
	// or was of an earlier release.
	FilesSynced bool
}

// KilledProcess is a process that the main process left behind.
type KilledProcess struct {
	PID     int    // as the job saw it
	Command string // the program's name, without arguments
	// Working is set if it was cut off while at work, so that what it was writing may be incomplete.
	Working bool
}

// Succeeded reports whether the job exited with 0 of its own accord.
func (s Status) Succeeded() bool { return s.Reason == Exited && s.ExitCode != nil && *s.ExitCode == 0 }

// StartFailure tells apart the causes of [StartFailed] that lie with the program. It is 0 for any other.
type StartFailure int

// The causes.
const (
	ProgramNotFound      = StartFailure(sandbox.NotFound)
	ProgramNotExecutable = StartFailure(sandbox.NotExecutable)
	ProgramNotAllowed    = StartFailure(sandbox.NotAllowed) // by [Spec.Allow]
)

// Usage is what an attempt has consumed. What the host does not count is 0.
type Usage struct {
	CPUTime       time.Duration
	ThrottledTime time.Duration // how long the CPU limit held it back
	// PeakMemoryBytes is the most that it needed at once, with its files in tmpfs and its shared memory.
	PeakMemoryBytes int64
	// PeakCacheBytes is the most that the kernel cached of its files, and could have reclaimed.
	PeakCacheBytes int64
	IOReadBytes    int64
	IOWriteBytes   int64
	// Network is nil unless one worker traced the attempt from its start.
	Network *NetworkUsage
}

// NetworkUsage counts IP bytes, loopback included.
type NetworkUsage struct {
	ReceivedBytes, SentBytes int64
}

// Obstacles are the signs, after a failure, that a limit or the sandbox was in the job's way.
type Obstacles struct {
	MemoryLimit bool   // it ran into its own memory limit
	PidsLimit   bool   // it was refused a process or thread
	Network     bool   // it tried to reach something that its private network does not have
	Denied      string // a path that it was given and that its account may not use
	Unwritable  string // its working directory, if its account may not write there
	NotInTmp    string // a path that it was given and that its private /tmp lacks
	TmpBytes    int64  // the memory that the files in its private /tmp took
}

// Status returns how the attempt stands now.
func (a *Attempt) Status() Status {
	var usage Usage
	if a.view.Get().Exit == nil {
		usage, _ = a.liveUsage()
	}
	r := a.view.Get() // again, since the counters vanish soon after the end
	if r.Exit != nil {
		return r.status()
	}
	r.Manifest = a.manifest
	status := r.status()
	status.Usage = usage
	return status
}

func (r record) status() Status {
	status := Status{
		State:       r.state(),
		OutputBytes: r.Output.End,
		Runtime:     r.Manifest.Runtime,
		ImageDigest: r.Manifest.Image,
		Note:        r.Manifest.Note,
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

// liveUsage also returns the memory that is in use.
func (a *Attempt) liveUsage() (_ Usage, memory int64) {
	var counters cgroup.Usage
	if paths := a.manifest.Cgroup; paths != nil {
		if group, err := paths.Open(); err == nil {
			defer group.Close()
			reading := group.Memory()
			counters = group.Usage()
			memory = reading.Needed
			counters.PeakMemory, counters.PeakCache = a.peaks.raise(reading.Needed, reading.Cache)
		}
	}
	if scope := a.network.Load(); scope != nil {
		return newUsage(counters, new(scope.Network())), memory
	}
	return newUsage(counters, nil), memory
}

func newUsage(c cgroup.Usage, network *trace.Network) Usage {
	usage := Usage{
		CPUTime:         c.CPU,
		ThrottledTime:   c.Throttled,
		PeakMemoryBytes: c.PeakMemory,
		PeakCacheBytes:  c.PeakCache,
		IOReadBytes:     c.ReadBytes,
		IOWriteBytes:    c.WriteBytes,
	}
	if network != nil {
		usage.Network = &NetworkUsage{ReceivedBytes: network.Received, SentBytes: network.Sent}
	}
	return usage
}

func (r record) state() State {
	switch {
	case r.Exit != nil && (r.Exit.Lost || r.lostFiles() || r.Exit.StartError != nil || r.Stopping == control.Expired):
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

// lostFiles reports whether a job that ended by itself has files that are missing, or may be damaged.
func (r record) lostFiles() bool {
	return r.Stopping == "" && (r.Exit.Unfetched != "" || r.Exit.Unsynced != "")
}

func (r record) describeEnd(s *Status) {
	exit := r.Exit
	seen := r.Exit.Obstacles
	s.FilesSynced = exit.Synced
	s.EndedAt = time.Unix(0, exit.At)
	s.Usage = newUsage(exit.Usage, r.Network)
	if s.State == Stopped && r.StartedAt != 0 {
		s.ExitCode = new(exit.Code)
		s.Signal = syscall.Signal(exit.Signal)
	}
	ending := fmt.Sprintf("exited with code %d", exit.Code)
	if r.StartedAt == 0 {
		ending = "never began"
	} else if exit.Signal != 0 {
		ending = fmt.Sprintf("was ended by signal %d (%v)", exit.Signal, s.Signal)
	}
	if exit.Unfetched != "" {
		ending += ", but its files could not be fetched: " + exit.Unfetched
	} else if exit.Unsynced != "" {
		ending += ", but its files could not be synced: " + exit.Unsynced
	}
	switch {
	case exit.Lost:
		s.Reason = Lost
		s.Message = cmp.Or(exit.Vanished, "its shim or its machine vanished") + ", so how it ended is not known"
	case r.Stopping == control.Expired:
		s.Reason = Lost
		s.Message = "was killed when its lease ran out"
	case r.lostFiles():
		s.Reason = Lost
		s.Message = ending
		s.FilesRefused = exit.FilesRefused
	case exit.StartError != nil:
		s.Reason = StartFailed
		s.Message = exit.StartError.Message
		s.StartFailure = StartFailure(exit.StartError.Fault)
	case r.Stopping == control.Checkpointed:
		s.Reason = Checkpointed
		s.Message = "was checkpointed"
		s.ExitCode = nil
		s.Signal = 0
		return
	case exit.OOM != nil:
		s.Reason = OOMKilled
		s.Message = r.describeOOM()
		s.ExitCode = new(128 + int(unix.SIGKILL))
	case r.Stopping == control.TimedOut:
		s.Reason = TimedOut
		s.Message = fmt.Sprintf("ran out of its %v, and %s", r.Manifest.Timeout, ending)
	case r.Stopping == control.Shutdown:
		s.Reason = Shutdown
		s.Message = "was stopped for a shutdown, and " + ending
	case r.Stopping != "":
		s.Reason = Cancelled
		s.Message = "was stopped, and " + ending
	case exit.Signal != 0:
		s.Reason = Signaled
		s.Message = ending
	default:
		s.Reason = Exited
		s.Message = ending
	}
	if exit.OOM == nil { // which kills them all
		describeLeftovers(exit.Leftovers, s)
	}
	if !s.Succeeded() {
		s.Obstacles = Obstacles{
			MemoryLimit: exit.OOM != nil && exit.OOM.Level == control.JobLevel,
			PidsLimit:   exit.Usage.ForksDenied > 0,
			Network:     seen.Network,
			Denied:      seen.Denied,
			Unwritable:  seen.Unwritable,
			NotInTmp:    seen.NotInTmp,
			TmpBytes:    seen.TmpBytes,
		}
	}
}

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
