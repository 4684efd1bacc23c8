package worker

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jobd/jobd/worker/internal/cgroup"
	"github.com/jobd/jobd/worker/internal/sandbox"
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
	// Restore, if it is set, names an attempt that ended as [Checkpointed]. This one then gets a copy
	// of its JOB_DIR, which Dir must have nothing in the way of, and goes on from its processes. The
	// rest of the spec must be as that attempt's was, but for the timeout and the limits other than Pids.
	Restore ID

	// Program is a path, or a name to look up in the job's PATH. No shell is implied. With an Image, it
	// and Args follow the entrypoint, and without it the image's command does.
	Program string
	Args    []string
	// Env is laid over the defaults, such as PATH, HOME, USER and OMP_NUM_THREADS. Of JOB_*, it may set only JOB_CPUS.
	Env map[string]string
	// Vars holds more variables, each without the JOB_ that is put before its name.
	Vars map[string]string
	// Dir, if it is set, is the absolute path of a directory to be JOB_DIR. It and all in it are given
	// to the job's account, so no job may have had it before. The caller hides it from other jobs
	// (see [Config.Hidden]), and removes it.
	Dir string
	// Inputs has host directories, by name, that the job may read as $JOB_INPUTS/NAME.
	Inputs map[string]string
	// Mounts shows the job more of the host's files.
	Mounts []Mount
	// Devices and GPUs each need the capability of their name.
	Devices, GPUs Devices
	// WorkDir is an absolute path. It defaults to the image's, or else to JOB_DIR, an empty directory
	// of the attempt's own.
	WorkDir string
	// RunAs is a Unix account other than root. It defaults to [Host.RunAs]. With a remote runtime it
	// only owns the files that are fetched.
	RunAs string
	// Allow, unless it is nil, lists the absolute paths of the programs that Program may be, and
	// of directories that it may be in. It is checked as the job would resolve the path, and only
	// root may be able to change any step of that. Env may then set nothing that makes a program
	// load or run other code, such as PATH or LD_PRELOAD, and a mount must be at its own path or beneath
	// /mnt. It does not apply inside an Image.
	Allow []string

	Limits Limits
	// Group holds the attempt together with the others that name it.
	Group   Group
	Timeout time.Duration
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
}

// Limits caps an attempt, with all its processes. 0 is unlimited.
type Limits struct {
	CPUs             float64 // cores' worth of time
	MemoryBytes      int64   // with no swap
	IOBytesPerSecond int64   // reads and writes each, on the disks behind / and JOB_DIR
	Pids             int64   // processes and threads
	OutputBytes      int64   // at least this much of the latest output is kept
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
}

// Sharing says whether a job gets the host's network, or its /tmp and /var/tmp, or its own. The zero value is
// Private where the host allows that.
type Sharing int

// The choices.
const (
	Private Sharing = iota + 1
	Shared
	Bridged // only for the network: one of its own, which [Config.Bridge] connects
)

const (
	// maxString and maxStrings keep a job within what execve takes with the usual 8 MiB stack.
	maxString  = 128<<10 - 1
	maxStrings = 1 << 20
)

// Check returns the [ErrInvalid], [ErrNotAllowed] or [*CapabilityError] that any host would refuse the spec with.
func (s Spec) Check() error {
	err := s.validate()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if s.Runtime == nil {
		s.Runtime = Process()
	}
	return cmp.Or(s.checkRuntime(), s.checkAllowList())
}

func (s *Spec) validate() error {
	command := s.command()
	switch {
	case s.ID != ID{} && !s.ID.valid():
		return fmt.Errorf("%q is not an attempt's id", s.ID)
	case len(command) == 0 || command[0] == "":
		return errors.New("it names no program" + map[bool]string{true: ", and its image has no command"}[s.Image != nil])
	case len(s.Note) > 1<<10:
		return errors.New("its note is longer than the limit of 1 KiB")
	case s.WorkDir != "" && !filepath.IsAbs(s.WorkDir) && (s.Runtime == nil || !s.Runtime.Capabilities().Remote || !windowsPath.MatchString(s.WorkDir)):
		return fmt.Errorf("the working directory %.100q is not an absolute path", s.WorkDir)
	case s.Dir != "" && !filepath.IsAbs(s.Dir):
		return fmt.Errorf("the directory %.100q is not an absolute path", s.Dir)
	case s.Timeout < 0 || s.HoldOutput < 0:
		return errors.New("a time is negative")
	case min(s.Network, s.Tmp) < 0 || s.Network > Bridged || s.Tmp > Shared:
		return errors.New("the network or /tmp is neither private nor shared")
	}
	texts := append([]string{s.WorkDir, s.RunAs}, command...)
	for name, value := range s.Env {
		if name == "" || strings.Contains(name, "=") || strings.HasPrefix(name, "JOB_") && name != sandbox.CPUsVariable {
			return fmt.Errorf("the variable name %.100q is empty, contains = or starts with JOB_", name)
		}
		texts = append(texts, name+"="+value)
	}
	for name, value := range s.Vars {
		if strings.Contains(name, "=") || slices.Contains([]string{"", "ID", "ATTEMPT", "DIR", "INPUTS"}, name) {
			return fmt.Errorf("the variable JOB_%.100s is the worker's own, or is malformed", name)
		}
		texts = append(texts, "JOB_"+name+"="+value)
	}
	for name, dir := range s.Inputs {
		if !validJob.MatchString(name) || !filepath.IsAbs(dir) {
			return fmt.Errorf("the input %.100q needs a plain name and an absolute path", name)
		}
	}
	total := 0
	for _, text := range texts {
		total += len(text) + 9
		switch { // each also takes a terminator and a pointer
		case len(text) > maxString:
			return fmt.Errorf("%.40q... is longer than the limit of 128 KiB for one argument or variable", text)
		case total > maxStrings:
			return errors.New("the arguments and environment are larger than the limit of 1 MiB")
		case strings.ContainsRune(text, 0) || !utf8.ValidString(text):
			return fmt.Errorf("%.40q contains a NUL byte or is not UTF-8", text)
		}
	}
	return cmp.Or(s.validateMounts(), s.Limits.Check(), s.Group.Totals.limits().Check())
}

// Check says which limit is out of range.
func (l Limits) Check() error {
	for _, limit := range []struct {
		name, bounds     string
		value, low, high float64
	}{
		{"CPU", "0.01 to 100,000 cores", l.CPUs, 0.01, 100_000},
		{"memory", "at least 1 MiB (1048576 bytes)", float64(l.MemoryBytes), 1 << 20, 1 << 62},
		{"I/O", "at least 4 KiB (4096 bytes) a second", float64(l.IOBytesPerSecond), 4 << 10, 1 << 62},
		{"pids", "1 to 4,194,304", float64(l.Pids), 1, cgroup.MaxPids},
		{"output", "at least 1 KiB (1024 bytes)", float64(l.OutputBytes), 1 << 10, 1 << 62},
	} {
		inRange := limit.value >= limit.low && limit.value <= limit.high
		if !inRange && limit.value != 0 {
			return fmt.Errorf("the %s limit is %s, but must be %s, or 0 for none", limit.name, strconv.FormatFloat(limit.value, 'f', -1, 64), limit.bounds)
		}
	}
	return nil
}
