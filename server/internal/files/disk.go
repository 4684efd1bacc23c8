package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The functions here are for trees that only jobd writes to.

const (
	// maxReserve is twice what jobs' output leaves free, so that uploads are refused before that is dropped.
	maxReserve      = 512 << 20
	maxInodeReserve = 10_000
	// maxSyncs is how many files are synced one by one. For more, syncing their whole disk is quicker.
	maxSyncs = 64
)

// ErrDiskFull is the [ErrLimit] that may pass.
var ErrDiskFull = fmt.Errorf("%w: the server's disk is nearly full; try again when there is room, or make some with jobc rm", ErrLimit)

// checkRoom refuses bytes that would eat into the disk's reserve. On a small disk, that is a third of it.
func checkRoom(dir string, bytes int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	size := int64(disk.Blocks) * disk.Bsize
	free := int64(disk.Bavail) * disk.Bsize
	lacksBytes := size > 0 && free-bytes < min(size/3, maxReserve) // some file systems report no size
	lacksInodes := disk.Ffree < min(disk.Files/3, maxInodeReserve)
	if lacksBytes || lacksInodes {
		return ErrDiskFull
	}
	return nil
}

// diskError makes a full disk's error fit for a client.
func diskError(err error) error {
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return ErrDiskFull
	}
	return err
}

// makeDir makes a directory with just that mode, whatever the umask.
func makeDir(path string, mode fs.FileMode) error {
	if err := os.Mkdir(path, mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

// setTime sets a file's modification time. It follows no link.
func setTime(path string, modified time.Time) error { return setTimeAt(unix.AT_FDCWD, path, modified) }

// setTimeIn is setTime for one name in a directory.
func setTimeIn(root *os.Root, name string, modified time.Time) error {
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	return setTimeAt(int(dir.Fd()), name, modified)
}

func setTimeAt(dir int, path string, modified time.Time) error {
	stamp := unix.Timespec{Sec: modified.Unix(), Nsec: int64(modified.Nanosecond())}
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(dir, path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, stamp}, unix.AT_SYMLINK_NOFOLLOW))
}

// visitTree visits dir and all in it.
func visitTree(dir string, visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return visit(path, info)
	})
}

// cloner makes a regular file of a new tree from one of the old.
type cloner func(from, to string, info fs.FileInfo) error

// copyTree fills the directory to, and has clone make each regular file.
func copyTree(from, to string, clone cloner) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := copyEntry(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name()), clone); err != nil {
			return err
		}
	}
	return nil
}

// copyEntry copies a directory, a file or a link, with its time.
func copyEntry(from, to string, clone cloner) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	switch {
	case info.IsDir():
		err = copyDir(from, to, info, clone)
	case info.Mode().IsRegular():
		err = clone(from, to, info)
	default:
		err = copySymlink(from, to)
	}
	if err != nil {
		return err
	}
	return setTime(to, info.ModTime())
}

func copyDir(from, to string, info fs.FileInfo, clone cloner) error {
	if err := makeDir(to, info.Mode().Perm()); err != nil {
		return err
	}
	return copyTree(from, to, clone)
}

func copySymlink(from, to string) error {
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}

// copyKeepingLinks returns a cloner for one tree. It copies each file once, however many names that has in the tree.
func copyKeepingLinks() cloner {
	var links hardLinks
	return func(from, to string, info fs.FileInfo) error {
		if first := links.earlier("", to, info); first != "" {
			return linkFile(first, to, info)
		}
		if err := checkRoomForCopy(filepath.Dir(to), info); err != nil {
			return err
		}
		return copyFile(from, to, info.Mode().Perm())
	}
}

// checkRoomForCopy refuses a copy that would take more than it leaves, once the disk is down to its reserve.
// jobd is root, so it could otherwise take all that jobs have.
func checkRoomForCopy(dir string, file fs.FileInfo) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	bytes := file.Sys().(*syscall.Stat_t).Blocks * 512
	if 2*bytes <= int64(disk.Bavail)*disk.Bsize {
		return nil
	}
	return checkRoom(dir, bytes)
}

// copyFile copies a file to a new name.
func copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = copyContent(file, source)
	if err != nil || mode&0o111 == 0 {
		return errors.Join(err, file.Chmod(mode), file.Close())
	}
	// A child that was forked meanwhile has the file open for writing until its exec, and until then nobody can execute
	// the file. That child shares this lock, so taking the lock again waits for it.
	if err := errors.Join(unix.Flock(int(file.Fd()), unix.LOCK_EX), file.Close()); err != nil {
		return err
	}
	file, err = lockFile(to, unix.LOCK_SH)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(mode), file.Close())
}

// linkFile makes a hard link. It copies a file that can have no more links, or none on that file system.
func linkFile(from, to string, info fs.FileInfo) error {
	if os.Link(from, to) == nil {
		return nil
	}
	return copyFile(from, to, info.Mode().Perm())
}

// Sync syncs one file or directory.
func Sync(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// SyncTree syncs a directory that only jobd writes to, and all in it.
func SyncTree(dir string) error {
	var paths []string
	err := visitTree(dir, func(path string, info fs.FileInfo) error {
		if len(paths) > maxSyncs {
			return fs.SkipAll
		}
		if info.IsDir() || info.Mode().IsRegular() {
			paths = append(paths, path)
		}
		return nil
	})
	if len(paths) > maxSyncs || errors.Is(err, unix.ENAMETOOLONG) {
		return syncDisk(dir)
	}
	for _, path := range paths {
		err = errors.Join(err, Sync(path))
	}
	return err
}

func syncDisk(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}
