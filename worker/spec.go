package worker

import (
	"errors"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	// ErrInvalid is the error for a [Spec] that no host could run.
	ErrInvalid = errors.New("invalid job")
	// ErrNotAllowed is the error for a [Spec] whose environment could get around its allow-list.
	ErrNotAllowed = errors.New("not allowed")
	// ErrUnsupported is the error for a [Spec] that asks for what this host cannot enforce.
	ErrUnsupported = errors.New("this host cannot enforce")
)

// ID names an attempt.
type ID struct {
	Job     string // up to 64 letters, digits, hyphens, underscores and, after the first, dots
	Attempt int    // from 1
}

func (id ID) String() string { return id.Job + "." + strconv.Itoa(id.Attempt) }

var (
	validJob    = regexp.MustCompile(`^[\w-][\w.-]{0,63}$`)
	windowsPath = regexp.MustCompile(`^[A-Za-z]:[\\/]`)
)

func (id ID) valid() bool { return validJob.MatchString(id.Job) && id.Attempt > 0 }

func parseID(text string) (ID, bool) {
	attempt := filepath.Ext(text)
	number, _ := strconv.Atoi(strings.TrimPrefix(attempt, "."))
	id := ID{strings.TrimSuffix(text, attempt), number}
	return id, id.valid()
}

// Spec describes an attempt. Only Program is required.
type Spec struct {
	// ID defaults to the first attempt of a job with a random name. No ID runs twice.
	ID ID
	// Note, of up to 1 KiB, is kept with the attempt for the caller, who finds it in its [Status].
	Note string
	// Runtime defaults to [Process].
	Runtime Runtime
	// Image is for a runtime with [Capabilities.Images], which needs one.
	Image *Image
	// WarmPool names the containers of [Worker.KeepWarm]'s of which the attempt takes one, if one fits.
	WarmPool string
	// Restore, if it is set, names an attempt that ended as [Checkpointed]. This one then gets a copy
	// of its JOB_DIR, which Dir must have nothing in the way of, and goes on from its processes. The
	// rest of the spec must be as that attempt's was, but for the timeout and the limits other than Pids.
	Restore ID

	// Program is a path, or a name to look up in the job's PATH. No shell is implied. With an Image, it
	// and Args follow the entrypoint, and without it the image's command does.
	Program string
	Args    []string
	// IdleTimeout, unless it is 0, makes the attempt a live sandbox. That has no program, and only waits for
	// [Attempt.Exec]. It ends as [Idle] once no command has run in it for this long. A stop gives it no grace.
	IdleTimeout time.Duration
	// Env is laid over the defaults, such as PATH, HOME, USER and OMP_NUM_THREADS. Of JOB_*, it may set only JOB_CPUS.
	Env map[string]string
	// Vars holds more variables, each without the JOB_ that is put before its name.
	Vars map[string]string
	// Secrets has the variables and files that must reach no disk.
	Secrets Secrets
	// Dir, if it is set, is the absolute path of a directory to be JOB_DIR. It and all in it are given
	// to the job's account, so no job may have had it before. The caller hides it from other jobs
	// (see [Config.Hidden]), and removes it.
	Dir string
	// Inputs has host directories, by name, that the job may read as $JOB_INPUTS/NAME.
	Inputs map[string]string
	// SystemFiles shows a job that has no Image only the system's programs and libraries, and [Config.SystemPaths].
	SystemFiles bool
	// Mounts shows the job more of the host's files.
	Mounts []Mount
	// Devices and GPUs each need the capability of their name.
	Devices, GPUs Devices
	// WorkDir is an absolute path. It defaults to the image's, or else to JOB_DIR, an empty directory
	// of the attempt's own.
	WorkDir string
	// RunAs is a Unix account, other than root unless Here is set. It defaults to [Host.RunAs]. With a remote runtime it
	// only owns the files that are fetched.
	RunAs string
	// User is one of the Image's users, in place of its own: a name or a number, perhaps followed by :GROUP.
	User string
	// PrivateUID, unless it is 0, is the uid and only gid that the job has on the host, in place of those of
	// RunAs. Outside an Image the job still goes by that account's name, unless [Host.UserNamespaces] says why not.
	PrivateUID int
	// Here, unless it is nil, runs the attempt outside any sandbox.
	Here *Here
	// Allow, unless it is nil, lists the absolute paths of the programs that Program may be, and
	// of directories that it may be in. It is checked as the job would resolve the path, and only
	// root may be able to change any step of that. Env may then set nothing that makes a program
	// load or run other code, such as PATH or LD_PRELOAD, and a mount must be at its own path or beneath
	// /mnt. It does not apply inside an Image.
	Allow []string

	Limits Limits
	// ReservesMemory says that the caller keeps the memory limit free for the attempt. If memory runs out
	// all the same, the kernel then takes other attempts first.
	ReservesMemory bool
	// Group holds the attempt together with the others that name it.
	Group   Group
	Timeout time.Duration
	// Grace, unless it is nil, replaces [DefaultGrace] at the Timeout.
	Grace *time.Duration
	// CPUTime, unless it is 0, is what all its processes may use together. It is then killed, and ends as [OutOfCPUTime].
	CPUTime time.Duration
	// Warning, unless it is nil, is sent before the Timeout.
	Warning *Warning
	// Lease, if it is set, is when the shim kills the job, unless [Attempt.Renew] has moved that. It then
	// ends as [Lost]. That holds even if this process is frozen or gone.
	Lease   time.Time
	Network Sharing
	Tmp     Sharing

	// Stdin lets [Attempt.Write] feed the job, which otherwise reads /dev/null.
	Stdin bool
	// Terminal gives the job one, for all three streams. Its output is read as [Stdout].
	Terminal *TerminalSize
	// MergeStderr gives both streams one pipe, and so an exact order. It is all read as [Stdout].
	MergeStderr bool
	// HoldOutput makes the job wait rather than overwrite what the reader with
	// [OutputOptions.Hold] has not read, until that reader has been absent for this long.
	HoldOutput time.Duration
	// OutputCap, unless it is 0, is how much of the start of each stream is stored. The rest is dropped.
	OutputCap int64
	// OutputFiles get a copy of the output.
	OutputFiles OutputFiles
}

// Limits caps an attempt, with all its processes. 0 is unlimited.
type Limits struct {
	CPUs             float64 // cores' worth of time
	MemoryBytes      int64   // with no swap
	IOBytesPerSecond int64   // reads and writes each, on the disks behind / and JOB_DIR
	Pids             int64   // processes and threads
	OutputBytes      int64   // at least this much of the latest output is kept
	DiskBytes        int64   // in JOB_DIR, a private /tmp and its changes to its image; past it the attempt ends as [OutOfDisk]
}

// Totals caps several attempts together. 0 is unlimited.
type Totals struct {
	CPUs        float64
	MemoryBytes int64
	Pids        int64
}

func (t Totals) limits() Limits {
	return Limits{CPUs: t.CPUs, MemoryBytes: t.MemoryBytes, Pids: t.Pids}
}

// Group is a set of attempts, such as one user's. Each start sets its totals anew.
type Group struct {
	Name   string // any text
	Totals Totals
	// Share weighs the group against the others when the CPUs are busy, or memory runs out. 0 stands for 1.
	Share float64
}

// Sharing says whether a job gets the host's network, or its /tmp and /var/tmp, or its own. The zero value is
// Private where the host allows that, and Shared with [Spec.Here].
type Sharing int

// The choices.
const (
	Private Sharing = iota + 1
	Shared
	Bridged // only for the network: one of its own, which [Config.Bridge] connects
)
