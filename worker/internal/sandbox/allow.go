package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

const maxLinks = 40

// allowedPath returns the real path of a program, if the allow-list has it. Nothing can come between
// this check and the exec, since no job can change any part of that path.
func (f finder) allowedPath(path string) (string, error) {
	program, err := ResolveTrusted(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", f.missing(path)
	}
	if err != nil {
		return "", &ProgramError{NotAllowed, fmt.Sprintf("%s is not allowed: %v", path, err)}
	}
	for _, entry := range f.Allow {
		allowed, err := ResolveTrusted(entry)
		inside := strings.HasPrefix(program, strings.TrimSuffix(allowed, "/")+"/")
		// One file can be many programs, by the name that it is called with.
		same := program == allowed && filepath.Base(path) == filepath.Base(entry)
		if err == nil && (inside || same) {
			return program, nil
		}
	}
	if program != path {
		path = fmt.Sprintf("%s, which is %s,", path, program)
	}
	return "", &ProgramError{NotAllowed, path + " is not allowed: it is not in the allow-list"}
}

// ResolveTrusted follows an absolute path as the kernel would, and returns where it ends. It fails
// if anyone but root could change a step of the way.
func ResolveTrusted(path string) (string, error) {
	at := "/"
	rest := strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(at, rest[0]) // at holds no link, so ".." is its parent
		rest = rest[1:]
		isLink, err := checkTrusted(next)
		if err != nil {
			return "", err
		}
		if !isLink {
			at = next
			continue
		}
		target, err := os.Readlink(next)
		if err != nil {
			return "", err
		}
		links++
		if links > maxLinks {
			return "", unix.ELOOP
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return at, nil
}

// checkTrusted refuses a path that anyone but root could change, and reports whether it is a symbolic link.
func checkTrusted(path string) (isLink bool, err error) {
	var file unix.Stat_t
	if err := unix.Lstat(path, &file); err != nil {
		return false, &fs.PathError{Op: "reach", Path: path, Err: err}
	}
	if file.Mode&unix.S_IFMT == unix.S_IFLNK { // only its directory can change it
		return true, nil
	}
	where := new(unix.Statfs_t)
	if unix.Statfs(path, where) == nil && where.Type == unix.PROC_SUPER_MAGIC {
		return false, fmt.Errorf("%s shows each process something else", path)
	}
	// Where there is an ACL, the group's bits are the most that any entry of it grants.
	if file.Uid != 0 || file.Mode&0o022 != 0 {
		return false, fmt.Errorf("a job could write to %s, which must be root's and writable by nobody else", path)
	}
	return false, nil
}
