package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
	ForDevice              bool // whether a device's spec asks for it, which the host vouches for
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
func (v view) takeMounts(m *mounter) (grafts []graft) {
	for _, mount := range v.Mounts {
		fd := -1
		m.do(mount.Source, func() (err error) {
			fd, err = v.openSource(mount)
			if err != nil {
				return err
			}
			m.trees = append(m.trees, fd)
			return v.checkShown(fd)
		})
		attributes := unix.MountAttr{
			Attr_set:    unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV,
			Propagation: unix.MS_PRIVATE,
		}
		if mount.ReadOnly {
			attributes.Attr_set |= readOnly
		} else if !v.Contained { // an automount beneath it needs the host's later mounts, which this job sees in any case
			attributes.Propagation = unix.MS_SLAVE
		}
		grafts = append(grafts, m.cloneWith(fdPath(fd), mount.Target, attributes, unix.AT_RECURSIVE))
	}
	return grafts
}

// openSource opens a mount's source. Later steps use the descriptor, since a job may be changing the path meanwhile.
func (v view) openSource(mount Mount) (fd int, err error) {
	if mount.Within == "" || filepath.Clean(mount.Within) == mount.Source {
		return v.openAsEither(mount.Source, 0)
	}
	within, err := v.openAsEither(mount.Within, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(within)
	rest, _ := filepath.Rel(mount.Within, mount.Source) // both are absolute
	err = v.AsJob(func() (err error) {
		fd, err = openPath(within, rest, unix.RESOLVE_BENEATH|unix.RESOLVE_NO_MAGICLINKS)
		return err
	})
	if errors.Is(err, unix.EXDEV) {
		return -1, fmt.Errorf("a link on the way is absolute, or leads out of %s", mount.Within)
	}
	return fd, err
}

// openAsEither opens a path as root or, where root is refused, as the job. An NFS server may take root for nobody.
func (v view) openAsEither(path string, resolve uint64) (int, error) {
	fd, err := openPath(unix.AT_FDCWD, path, resolve)
	if errors.Is(err, unix.EACCES) {
		err = v.AsJob(func() (err error) {
			fd, err = openPath(unix.AT_FDCWD, path, resolve)
			return err
		})
	}
	return fd, err
}

// openPath opens a path for reference only. It asks for a directory first, since only that wakes an automount at the
// end of the path.
func openPath(dir int, path string, resolve uint64) (fd int, err error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | unix.O_DIRECTORY, Resolve: resolve}
	for range 128 { // any rename or mount on the host can spoil the kernel's check of a ..
		fd, err = unix.Openat2(dir, path, &how)
		if errors.Is(err, unix.ENOTDIR) && how.Flags&unix.O_DIRECTORY != 0 {
			how.Flags &^= unix.O_DIRECTORY
		} else if !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

// checkShown refuses a mount's source that holds, or lies within, anything that is hidden from jobs.
func (v view) checkShown(fd int) error {
	source, err := os.Readlink(fdPath(fd))
	if err != nil {
		return err
	}
	for _, path := range v.Hidden {
		hidden, err := filepath.EvalSymlinks(path)
		if err == nil && Overlap(hidden, source) {
			return errors.New("it overlaps jobd's own files, which no job may see")
		}
	}
	return nil
}

// attachMounts puts the job's mounts among the host's files. It makes mount points only in a tmpfs
// of its own, and follows no link, since that could lead to what [CheckTarget] guards.
func (v view) attachMounts(m *mounter, grafts []graft) {
	points := mountPoints{mounter: m, ours: []string{"/run", "/dev"}, ownRoot: v.System != nil}
	if v.PrivateTmp {
		points.ours = append(points.ours, "/tmp", "/var/tmp")
	}
	for i, g := range grafts {
		m.do(g.target, func() error { return v.attachMount(&points, g, v.Mounts[i].ForDevice) })
	}
	points.sealShadows()
}

// attachMount puts a prepared mount at its target, which it makes if that is missing. Only a device's target may lie behind
// a link.
func (v view) attachMount(points *mountPoints, g graft, forDevice bool) error {
	var resolve uint64 = unix.RESOLVE_NO_SYMLINKS
	if forDevice {
		resolve = 0
	}
	target, err := v.openAsEither(g.target, resolve)
	if errors.Is(err, unix.ENOENT) {
		if err := points.make(g, forDevice); err != nil {
			return err
		}
		target, err = v.openAsEither(g.target, resolve)
	}
	if errors.Is(err, unix.ELOOP) {
		return errors.New("there is a link on the way; give the path that it leads to")
	}
	if err != nil {
		return err
	}
	defer unix.Close(target)
	err = unix.MoveMount(g.tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	if errors.Is(err, unix.EINVAL) {
		return errors.New("a file cannot be mounted on a directory, nor the reverse")
	}
	return err
}

// makeNodes adds the job's devices to its /dev.
func (v view) makeNodes(m *mounter) {
	for _, node := range v.Nodes {
		m.do(node.Path, func() error {
			var kind uint32 = unix.S_IFCHR
			if node.Block {
				kind = unix.S_IFBLK
			}
			if err := os.MkdirAll(filepath.Dir(node.Path), 0o755); err != nil {
				return err
			}
			err := unix.Mknod(node.Path, kind|uint32(node.Permissions&0o600), int(unix.Mkdev(node.Major, node.Minor)))
			if errors.Is(err, unix.EEXIST) {
				return nil // it has that one already
			}
			if err != nil {
				return err
			}
			return os.Lchown(node.Path, v.Account.UID, v.Account.GID)
		})
	}
}
