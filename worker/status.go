package worker

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/internal/trace"
)

// Status is how an attempt stands. The fields from Reason on are set once State is final.
type Status struct {
	State       State
	StartedAt   time.Time // zero if the program never ran
	Usage       Usage
	OutputBytes int64         // all that it wrote, kept or not
	DiskBytes   int64         // what counted toward [Limits.DiskBytes] when last measured; once it has ended, what it has left
	Runtime     string        // its name
	ImageDigest string        // that of [Spec.Image]
	Addresses   []netip.Addr  // if its network is [Bridged]
	Note        string        // [Spec.Note]
	Warm        bool          // it has a container of [Worker.KeepWarm]'s
	Paused      bool          // see [Attempt.SetPaused]
	PausedFor   time.Duration // the length of the pauses that are over

	Reason  Reason
	EndedAt time.Time
	// ExitCode is nil if the attempt never ran, was lost, was checkpointed or had no program. After a signal it is 128 + Signal.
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
	// These tell which streams went past [Spec.OutputCap].
	StdoutTruncated, StderrTruncated bool
}

// KilledProcess is a process that the main process left behind.
type KilledProcess struct {
	PID     int    // as the job saw it
	Command string // the program's name, without arguments
	// Working is set if it was cut off while at work, so that what it was writing may be incomplete.
	Working bool
}

// Succeeded reports whether the job exited with 0 of its own accord, or is a live sandbox that ended as [Idle].
func (s Status) Succeeded() bool {
	return s.Reason == Idle || (s.Reason == Exited && s.ExitCode != nil && *s.ExitCode == 0)
}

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
	MemoryLimit  bool   // it ran into its own memory limit
	SharedMemory bool   // memory that it shares with other attempts ran out, and it had reserved none
	DiskLimit    bool   // it passed its own disk limit
	PidsLimit    bool   // it was refused a process or thread
	Network      bool   // it tried to reach something that its private network does not have
	Denied       string // a path that it was given and that its account may not use
	Unwritable   string // its working directory, if its account may not write there
	NotInTmp     string // a path that it was given and that its private /tmp lacks
	NotShown     string // a path that it was given and that is not among the files of [Spec.SystemFiles]
	TmpBytes     int64  // the memory that its files in /tmp took, if it went on from a checkpoint that has those in memory
}

// Status returns how the attempt stands now.
func (a *Attempt) Status() Status {
	var usage Usage
	if a.view.Get().Exit == nil {
		usage, _ = a.sampler.usage()
	}
	r := a.view.Get() // the job may have ended meanwhile, and its counters vanish soon after
	if r.Exit != nil {
		return r.status()
	}
	r.Manifest = a.manifest
	status := r.status()
	status.Usage = usage
	status.DiskBytes = a.diskBytes.Load()
	return status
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
