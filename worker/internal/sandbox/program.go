package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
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

// finder looks for a job's program as the job would. Its methods must be called within [Config.AsJob].
type finder struct{ *Config }

// inspect reports whether a path is a directory, and why it cannot be used in a mode. It follows no
// link of /proc's, since those would be the shim's and lead out of the sandbox.
func (f finder) inspect(path string, mode uint32) (isDir bool, err error) {
	var fd int
	if f.Contained { // there they lead nowhere, and gVisor lacks the call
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

func (f finder) access(path string, mode uint32) error {
	_, err := f.inspect(path, mode)
	return err
}

// absolute resolves a path as the job would. It does not clean it: after a link, ".." is not lexical.
func (f finder) absolute(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return f.WorkDir + "/" + path
}

// findProgram returns the path to execute, as a shell would find it, if the job may run it.
func (f finder) findProgram() (string, error) {
	if err := f.access(f.WorkDir+"/", unix.X_OK); err != nil {
		return "", fmt.Errorf("cannot enter %s: %w", f.WorkDir, err)
	}
	path, err := f.search()
	resolved := path
	if err == nil && f.Allow != nil {
		resolved, err = f.allowedPath(path)
	}
	if err != nil {
		return "", err
	}
	// The path must work as it was given too: as "rbash/", a program is not told that it is rbash.
	return resolved, f.checkExecutable(path)
}

// search looks the program up in the job's PATH. It prefers a file that is executable to an earlier one that is not.
func (f finder) search() (found string, err error) {
	if strings.Contains(f.Program, "/") {
		return f.absolute(f.Program), nil
	}
	for _, dir := range filepath.SplitList(f.Env["PATH"]) {
		path := f.absolute(dir) + "/" + f.Program
		isDir, err := f.inspect(path, unix.F_OK)
		if err == nil && !isDir {
			found = path
			if f.access(path, unix.X_OK) == nil {
				break
			}
		}
	}
	if found == "" { // the message leaves PATH out, since its readers may not see the job's variables
		return "", &ProgramError{NotFound, f.Program + " is not in the job's PATH"}
	}
	return found, nil
}

func (f finder) missing(path string) error {
	where := "on the server"
	if f.Contained {
		where = "in the image"
	} else if f.System != nil {
		where = "among the system's files"
	}
	return &ProgramError{NotFound, path + " does not exist " + where + "; check the path"}
}

func (f finder) checkExecutable(path string) error {
	isDir, err := f.inspect(path, unix.X_OK)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return f.missing(path)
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
