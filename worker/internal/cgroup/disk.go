package cgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

var errInMemory = errors.New("is in memory (tmpfs), not on a disk")

// Disks returns the whole disks behind / and dir, since the kernel does not throttle partitions.
func Disks(dir string) ([]string, error) {
	disk, err := diskOf(dir)
	if err != nil {
		return nil, err
	}
	root, err := diskOf("/")
	if errors.Is(err, errInMemory) {
		return []string{disk}, nil
	}
	if err != nil {
		return nil, err
	}
	return slices.Compact([]string{disk, root}), nil
}

// diskOf returns the whole disk that a path is on, as MAJOR:MINOR, or says why there is no single one.
func diskOf(path string) (string, error) {
	var file unix.Stat_t
	var fs unix.Statfs_t
	if err := errors.Join(unix.Stat(path, &file), unix.Statfs(path, &fs)); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	switch {
	case fs.Type == unix.TMPFS_MAGIC:
		return "", fmt.Errorf("%s %w", path, errInMemory)
	case fs.Type == unix.OVERLAYFS_SUPER_MAGIC:
		return "", fmt.Errorf("%s is on an overlay, which hides the disks behind it", path)
	case unix.Major(file.Dev) == 0:
		return "", fmt.Errorf("%s is on a filesystem that names no single disk (as btrfs, ZFS and NFS do not)", path)
	}
	device := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(file.Dev), unix.Minor(file.Dev))
	if _, err := os.Stat(device + "/partition"); err == nil {
		device += "/.." // not path.Dir: the kernel must follow the link first
	}
	disk, err := os.ReadFile(device + "/dev")
	return strings.TrimSpace(string(disk)), err
}

// stacked reports whether a device passes its I/O on to others (LVM, RAID), which count it again.
func stacked(disk string) bool {
	below, _ := os.ReadDir("/sys/dev/block/" + disk + "/slaves")
	return len(below) > 0
}
