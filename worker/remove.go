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
		err = emptyDir(unix.AT_FDCWD, path, -1, 0)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // another removal of it may have been quicker
			return &fs.PathError{Op: "remove what is in", Path: path, Err: err}
		}
	}
}

// emptyDir removes what is in the directory name, beneath the descriptor parent. A directory that lies too deep is
// moved up into top, the directory that is being removed, for a later pass.
func emptyDir(parent int, name string, top, depth int) error {
	_ = unix.Fchmodat(parent, name, 0o700, 0) // only a worker without root needs this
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
	for {
		names, listErr := dir.Readdirnames(1024)
		for _, name := range names {
			if err := removeEntry(fd, name, top, depth+1); err != nil {
				return err
			}
		}
		if errors.Is(listErr, io.EOF) {
			return nil
		}
		if listErr != nil {
			return listErr
		}
	}
}

// removeEntry removes one file or directory. What is gone already, or is left for a later pass, is no error.
func removeEntry(parent int, name string, top, depth int) error {
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = emptyDir(parent, name, top, depth)
		if err == nil {
			err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTEMPTY) {
		return nil
	}
	return err
}
