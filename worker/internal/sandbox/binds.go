package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// MountDir is where a job that has the host's files can have mount points that the host lacks.
const MountDir = "/mnt"

// Mount is a worker.Mount, with clean paths.
type Mount struct {
	Source, Within, Target string
	ReadOnly               bool
	ForDevice              bool // it is the host's wish, and not the job's
}

// Node is a worker.DeviceNode.
type Node struct {
	Path         string
	Block        bool
	Major, Minor uint32
	Permissions  fs.FileMode
}

// Holds reports whether a clean path is dir or lies beneath it.
func Holds(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Overlap reports whether one clean path holds the other.
func Overlap(a, b string) bool { return Holds(a, b) || Holds(b, a) }

// CheckTarget refuses a place for a mount that would cover what root relies on, or that would be
// reached through files that a job can change.
func CheckTarget(target string, others []string) error {
	for _, taken := range append([]string{"/proc", "/sys", "/dev", JobDir, InputsDir, GuestDir}, others...) {
		if Overlap(taken, target) {
			return fmt.Errorf("nothing can be mounted at %.100q, which overlaps the mount at %.100q", target, taken)
		}
	}
	return nil
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// takeMounts copies the sources of the job's mounts, in their order.
func (c *Config) takeMounts(m *mounter) (grafts []graft) {
	for _, mount := range c.Mounts {
		fd := -1
		m.do(mount.Source, func() (err error) {
			if fd, err = c.openSource(mount); err != nil {
				return err
			}
			m.trees = append(m.trees, fd)
			return c.checkShown(fd)
		})
		attributes := uint64(unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV)
		if mount.ReadOnly {
			attributes |= readOnly
		}
		grafts = append(grafts, m.clone(fdPath(fd), mount.Target, attributes, unix.AT_RECURSIVE))
	}
	return grafts
}

// openSource gives a descriptor, since a job may be changing the path meanwhile.
func (c *Config) openSource(mount Mount) (fd int, err error) {
	const flags = unix.O_PATH | unix.O_CLOEXEC
	if mount.Within == "" || filepath.Clean(mount.Within) == mount.Source {
		return unix.Open(mount.Source, flags, 0)
	}
	within, err := unix.Open(mount.Within, flags|unix.O_DIRECTORY, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(within)
	rest, _ := filepath.Rel(mount.Within, mount.Source) // both are absolute
	err = c.AsJob(func() (err error) {
		for range 128 { // any rename or mount on the host can spoil the kernel's check of a ..
			fd, err = unix.Openat2(within, rest, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS})
			if !errors.Is(err, unix.EAGAIN) {
				break
			}
		}
		return err
	})
	if errors.Is(err, unix.EXDEV) {
		return -1, fmt.Errorf("a link on the way is absolute, or leads out of %s", mount.Within)
	}
	return fd, err
}

func (c *Config) checkShown(fd int) error {
	source, err := os.Readlink(fdPath(fd))
	if err == nil && slices.ContainsFunc(c.Hidden, func(hidden string) bool {
		hidden, err := filepath.EvalSymlinks(hidden)
		return err == nil && Overlap(hidden, source)
	}) {
		return errors.New("it overlaps jobd's own files, which no job may see")
	}
	return err
}

// attachMounts puts the job's mounts among the host's files. It makes mount points only in a tmpfs
// of its own, and follows no link, since that could lead to what [CheckTarget] guards.
func (c *Config) attachMounts(m *mounter, grafts []graft) {
	ours := []string{"/run", "/dev"}
	if c.PrivateTmp {
		ours = append(ours, "/tmp", "/var/tmp")
	}
	missing := func(path string) bool { _, err := os.Lstat(path); return err != nil }
	if slices.ContainsFunc(grafts, func(g graft) bool { return Holds(MountDir, g.target) && missing(g.target) }) {
		m.mount("tmpfs", MountDir, inert, "mode=755")
		ours = append(ours, MountDir)
	}
	for i, g := range grafts {
		m.do(g.target, func() error {
			if missing(g.target) {
				if !slices.ContainsFunc(ours, func(dir string) bool { return Holds(dir, g.target) }) {
					return fmt.Errorf("the server has no such path, and without an image a new one must be beneath %s", MountDir)
				} else if err := makeMountPoint(g); err != nil {
					return err
				}
			}
			how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
			if c.Mounts[i].ForDevice {
				how.Resolve = 0
			}
			target, err := unix.Openat2(unix.AT_FDCWD, g.target, &how)
			if errors.Is(err, unix.ELOOP) {
				return errors.New("there is a link on the way; give the path that it leads to")
			} else if err != nil {
				return err
			}
			defer unix.Close(target)
			if err = unix.MoveMount(g.tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH); errors.Is(err, unix.EINVAL) {
				return errors.New("a file cannot be mounted on a directory, nor the reverse")
			}
			return err
		})
	}
}

// makeNodes adds the job's devices to its /dev.
func (c *Config) makeNodes(m *mounter) {
	for _, node := range c.Nodes {
		m.do(node.Path, func() error {
			kind := map[bool]uint32{false: unix.S_IFCHR, true: unix.S_IFBLK}[node.Block]
			if err := os.MkdirAll(filepath.Dir(node.Path), 0o755); err != nil {
				return err
			}
			if err := unix.Mknod(node.Path, kind|uint32(node.Permissions&0o600), int(unix.Mkdev(node.Major, node.Minor))); errors.Is(err, unix.EEXIST) {
				return nil // it has that one already
			} else if err != nil {
				return err
			}
			return os.Lchown(node.Path, c.Account.UID, c.Account.GID)
		})
	}
}
