//go:build unix

package client

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// sharedInode identifies a file that has several names.
func sharedInode(info fs.FileInfo) (id inode, shared bool) {
	stat := info.Sys().(*syscall.Stat_t)
	return inode{uint64(stat.Dev), stat.Ino}, stat.Nlink > 1 //nolint:unconvert // Dev has another type on macOS
}

// hasHoles reports whether a file takes less of the disk than its size.
func hasHoles(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Blocks < info.Size()/512 }

// setLinkTime sets a symbolic link's own time, where the file system keeps one.
func setLinkTime(root *os.Root, name string, modified time.Time) {
	dir, err := root.Open(filepath.Dir(name))
	if err != nil {
		return
	}
	defer dir.Close()
	stamp := unix.NsecToTimespec(modified.UnixNano())
	_ = unix.UtimesNanoAt(int(dir.Fd()), filepath.Base(name), []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
}
