package sandbox

import (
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

// asJob runs f with the job's file permissions, on a thread that is then thrown away.
func (c *Config) asJob(f func() error) error {
	a := c.Account
	if a == nil {
		return f()
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		groups := make([]int, len(a.Groups))
		for i, gid := range a.Groups {
			groups[i] = int(gid)
		}
		// Unlike those of package syscall, these change the calling thread alone.
		err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(a.GID), unix.Setfsuid(a.UID))
		// A change of ids resets this to whatever the host's fs.suid_dumpable says.
		if err = errors.Join(err, unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)); err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}

func access(path string, mode uint32) error {
	return unix.Faccessat2(unix.AT_FDCWD, path, mode, unix.AT_EACCESS)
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
	if err := access(c.WorkDir+"/", unix.X_OK); err != nil {
		return "", fmt.Errorf("cannot enter %s: %w", c.WorkDir, err)
	}
	path, err := c.search()
	if err == nil && c.Allow != nil {
		path, err = c.allowedPath(path)
	}
	if err != nil {
		return "", err
	}
	return path, checkExecutable(path)
}

// search prefers a file that is executable to an earlier one that is not.
func (c *Config) search() (found string, err error) {
	if strings.Contains(c.Program, "/") {
		return c.absolute(c.Program), nil
	}
	for _, dir := range filepath.SplitList(c.Env["PATH"]) {
		path := c.absolute(dir) + "/" + c.Program
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			if found = path; access(path, unix.X_OK) == nil {
				break
			}
		}
	}
	if found == "" { // the message leaves PATH out, since its readers may not see the job's variables
		return "", &ProgramError{NotFound, c.Program + " is not in the job's PATH"}
	}
	return found, nil
}

func missing(path string) error {
	return &ProgramError{NotFound, path + " does not exist on the server; check the path"}
}

func checkExecutable(path string) error {
	err := access(path, unix.X_OK)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return missing(path)
	}
	if info, _ := os.Stat(path); info != nil && info.IsDir() {
		err = unix.EISDIR
	}
	if err != nil {
		return &ProgramError{NotExecutable, fmt.Sprintf("cannot execute %s: %v", path, err)}
	}
	return nil
}

// execError explains why the kernel refused a file that exists and is executable.
func execError(path string, errno syscall.Errno) error {
	switch errno {
	case unix.ENOENT:
		return &ProgramError{NotFound, path + " names an interpreter that does not exist; check its #! line, also for Windows line endings"}
	case unix.ENOEXEC:
		return &ProgramError{NotExecutable, path + " is not a program for this machine; a script must begin with #!, with no byte-order mark before it"}
	default:
		return &ProgramError{NotExecutable, fmt.Sprintf("cannot execute %s: %v", path, errno)}
	}
}
