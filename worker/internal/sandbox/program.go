package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Fault is what is wrong with a job's program.
type Fault int

// The faults. Their numbers are stored.
const (
	NotFound Fault = iota + 1
	NotExecutable
	NotAllowed
)

// ProgramError says why a job's program cannot run.
type ProgramError struct {
	Fault Fault
	text  string
}

func (e *ProgramError) Error() string { return e.text }

// AsJob runs f with the job's file permissions.
func (c *Config) AsJob(f func() error) error {
	a := c.Account
	if a == nil {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	groups := make([]int, len(a.Groups))
	for i, gid := range a.Groups {
		groups[i] = int(gid)
	}
	// Unlike those of package syscall, these calls change the calling thread alone. Its saved ids stay
	// root's, so no job can trace it.
	uid := os.Geteuid()
	gid := os.Getegid()
	err := cmp.Or(unix.Setgroups(groups), c.setID(unix.SYS_SETRESGID, a.GID), c.setID(unix.SYS_SETRESUID, a.UID))
	if err == nil {
		err = f()
	}
	return cmp.Or(c.setID(unix.SYS_SETRESUID, uid), c.setID(unix.SYS_SETRESGID, gid), unix.Setgroups(nil),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), err) // a change of ids resets that to the host's fs.suid_dumpable
}

// setID changes an effective id. The real one stays root's, so that no job can signal the thread, except in
// gVisor: its /proc goes by the real ids, and there a signal could end only the job's own container.
func (c *Config) setID(call uintptr, id int) error {
	const same = ^uintptr(0)
	realID := same
	if c.Emulated {
		realID = uintptr(id)
	}
	if _, _, errno := unix.RawSyscall(call, realID, uintptr(id), same); errno != 0 {
		return os.NewSyscallError("change the effective id", errno)
	}
	return nil
}

// inspect reports whether a path is a directory, and why it cannot be used in a mode. It follows no
// link of /proc's, since those would be the shim's and lead out of the sandbox.
func (c *Config) inspect(path string, mode uint32) (isDir bool, err error) {
	var fd int
	if c.Contained { // there they lead nowhere, and gVisor lacks the call
		fd, err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	} else {
		fd, err = unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
			Flags:   unix.O_PATH | unix.O_CLOEXEC,
			Resolve: unix.RESOLVE_NO_MAGICLINKS,
		})
	}
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil {
		return false, err
	}
	return file.Mode&unix.S_IFMT == unix.S_IFDIR, unix.Faccessat2(fd, "", mode, unix.AT_EACCESS|unix.AT_EMPTY_PATH)
}

func (c *Config) access(path string, mode uint32) error {
	_, err := c.inspect(path, mode)
	return err
}

// absolute resolves a path as the job would. It does not clean it: after a link, ".." is not lexical.
func (c *Config) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return c.WorkDir + "/" + path
}

// findProgram does what a shell does, with the job's PATH.
func (c *Config) findProgram() (string, error) {
	if err := c.access(c.WorkDir+"/", unix.X_OK); err != nil {
		return "", fmt.Errorf("cannot enter %s: %w", c.WorkDir, err)
	}
	path, err := c.search()
	resolved := path
	if err == nil && c.Allow != nil {
		resolved, err = c.allowedPath(path)
	}
	if err != nil {
		return "", err
	}
	// The path must work as it was given too: as "rbash/", a program is not told that it is rbash.
	return resolved, c.checkExecutable(path)
}

// search prefers a file that is executable to an earlier one that is not.
func (c *Config) search() (found string, err error) {
	if strings.Contains(c.Program, "/") {
		return c.absolute(c.Program), nil
	}
	for _, dir := range filepath.SplitList(c.Env["PATH"]) {
		path := c.absolute(dir) + "/" + c.Program
		isDir, err := c.inspect(path, unix.F_OK)
		if err == nil && !isDir {
			found = path
			if c.access(path, unix.X_OK) == nil {
				break
			}
		}
	}
	if found == "" { // the message leaves PATH out, since its readers may not see the job's variables
		return "", &ProgramError{NotFound, c.Program + " is not in the job's PATH"}
	}
	return found, nil
}

func (c *Config) missing(path string) error {
	where := map[bool]string{false: "on the server", true: "in the image"}[c.Contained]
	return &ProgramError{NotFound, path + " does not exist " + where + "; check the path"}
}

func (c *Config) checkExecutable(path string) error {
	isDir, err := c.inspect(path, unix.X_OK)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return c.missing(path)
	}
	if isDir {
		err = unix.EISDIR
	}
	if err != nil {
		return &ProgramError{NotExecutable, fmt.Sprintf("cannot execute %s: %v", path, err)}
	}
	return nil
}

// ExecError explains why the kernel refused a file that exists and is executable.
func ExecError(path string, errno syscall.Errno) error {
	switch errno {
	case unix.ENOENT:
		return &ProgramError{NotFound, path + " names an interpreter that does not exist; check its #! line, also for Windows line endings"}
	case unix.ENOEXEC:
		return &ProgramError{NotExecutable, path + " is not a program for this machine; a script must begin with #!, with no byte-order mark before it"}
	default:
		return &ProgramError{NotExecutable, fmt.Sprintf("cannot execute %s: %v", path, errno)}
	}
}
