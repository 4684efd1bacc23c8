package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

const (
	inert      = unix.MS_NOSUID | unix.MS_NODEV
	cgroupView = "/sys/fs/cgroup"
)

// mounter makes mounts until one fails, and keeps that error.
type mounter struct {
	err   error
	trees []int // descriptors to close
}

// mount builds the job's view of the files. Whatever must show through is taken first, since what
// follows may cover it.
func (c *Config) mount(group *cgroup.Paths) error {
	var m mounter
	defer m.close()
	// As a slave this namespace passes nothing to the host, and pins nothing that the host unmounts.
	m.check("/", unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""))

	shown := []graft{m.take(c.Dir, JobDir, false)}
	if resolver, err := filepath.EvalSymlinks("/etc/resolv.conf"); err == nil && strings.HasPrefix(resolver, "/run/") {
		shown = append(shown, m.take(resolver, resolver, true))
	}
	if group != nil { // runtimes such as Go's and Java's size themselves by these files
		if len(group.V1) == 0 {
			shown = append(shown, m.take(group.Unified, cgroupView, true))
		}
		for controller, dir := range group.V1 {
			shown = append(shown, m.take(dir, filepath.Join(cgroupView, controller.V1Name()), true))
		}
	}

	for _, dir := range c.Hidden {
		m.cover(dir, "mode=000")
	}
	m.cover("/run", "mode=755")
	m.cover(cgroupView, "mode=755")
	if c.PrivateTmp {
		m.cover("/tmp", "mode=1777")
	}
	m.check("/proc", unix.Mount("proc", "/proc", "proc", inert|unix.MS_NOEXEC, ""))

	for _, g := range shown {
		m.attach(g)
	}
	return m.err
}

func (m *mounter) check(path string, err error) {
	if m.err == nil && err != nil {
		m.err = fmt.Errorf("mount %s: %w", path, err)
	}
}

// cover puts an empty tmpfs over dir, if there is such a directory.
func (m *mounter) cover(dir, options string) {
	if m.err == nil {
		if err := unix.Mount("tmpfs", dir, "tmpfs", inert, options); !errors.Is(err, fs.ErrNotExist) {
			m.check(dir, err)
		}
	}
}

// graft is a bind mount that is not attached yet.
type graft struct {
	tree   int
	target string
}

func (m *mounter) take(source, target string, readOnly bool) graft {
	if m.err != nil {
		return graft{}
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		m.trees = append(m.trees, tree)
		if readOnly {
			err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
	}
	m.check(source, err)
	return graft{tree, target}
}

// attach makes the graft's mount point, which must lie in a tmpfs of ours, and mounts it there.
func (m *mounter) attach(g graft) {
	if m.err != nil {
		return
	}
	var stat unix.Stat_t
	err := unix.Fstat(g.tree, &stat)
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = os.MkdirAll(g.target, 0o755)
	} else if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(g.target), 0o755), os.WriteFile(g.target, nil, 0o644))
	}
	if err == nil {
		err = unix.MoveMount(g.tree, "", unix.AT_FDCWD, g.target, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	m.check(g.target, err)
}

func (m *mounter) close() {
	for _, tree := range m.trees {
		_ = unix.Close(tree)
	}
}
