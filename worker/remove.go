package worker

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// maxRemoveDepth bounds the descriptors that a removal holds.
const maxRemoveDepth = 32

// RemoveDir deletes a directory that a job has had, such as a [Spec.Dir], once that job has ended.
// Unlike [os.RemoveAll] it copes with any depth, and with directories that were made read-only. It
// follows no link. A directory that is missing is no error.
func RemoveDir(path string) error {
	for {
		err := unix.Rmdir(path)
		switch {
		case err == nil || errors.Is(err, fs.ErrNotExist):
			return nil
		case !errors.Is(err, unix.ENOTEMPTY):
			return &fs.PathError{Op: "remove", Path: path, Err: err}
		}
		if err := emptyDir(unix.AT_FDCWD, path, -1, 0); err != nil {
			return &fs.PathError{Op: "remove what is in", Path: path, Err: err}
		}
	}
}

// emptyDir moves what lies too deep to the directory top, for a later pass.
func emptyDir(parent int, name string, top, depth int) error {
	_ = unix.Fchmodat(parent, name, 0o700, 0) // only without root is it needed
	if depth == maxRemoveDepth {
		return unix.Renameat(parent, name, top, rand.Text())
	}
	fd, err := unix.Openat(parent, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	if depth == 0 {
		top = fd
	}
	for err == nil {
		var names []string
		names, err = dir.Readdirnames(1024)
		for _, name := range names {
			failure := unix.Unlinkat(fd, name, 0)
			if errors.Is(failure, unix.EISDIR) {
				failure = emptyDir(fd, name, top, depth+1)
				if failure == nil {
					failure = unix.Unlinkat(fd, name, unix.AT_REMOVEDIR)
				}
			}
			if failure != nil && !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, unix.ENOTEMPTY) {
				return failure
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
