package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

const (
	// StageDir holds all that a container is made of, in a tmpfs that only its shim sees. Any host has
	// this directory, no runtime needs what it covers, and the paths in it are the same at a restore.
	StageDir = "/dev/shm"
	// RootDir is the container's root.
	RootDir = StageDir + "/root"
	// SharedDir is what that has as GuestDir.
	SharedDir = StageDir + "/guest"

	// GuestDir is root's alone.
	GuestDir = "/.jobd"
	// GuestProgram is the container's pid 1.
	GuestProgram = GuestDir + "/init"
)

// Stage says what a container is made of, besides the job's own mounts.
type Stage struct {
	Layers           []string // lowest first
	Changes, Scratch string   // overlayfs's upperdir and workdir
	Init             string   // the file to be GuestProgram
	// Group, if it is set, is the cgroup for the job to see. The runtime sees no other.
	Group *cgroup.Paths
}

// Bind is a mount as the OCI spec has it.
type Bind struct {
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Source      string   `json:"source"`
	Options     []string `json:"options"`
}

// Stage mounts a container's parts, and returns the binds that put them together. The shim must have a
// mount namespace of its own.
//
// A runtime follows the paths of binds as root, and then runs GuestProgram as root. So each of those
// paths is resolved here, while nothing can change it, and none leads through another bind.
func (c *Config) Stage(s Stage) ([]Bind, error) {
	v := view{c}
	var m mounter
	defer m.close()
	m.mount("", "/", unix.MS_REC|unix.MS_SLAVE, "")

	// Take everything from the host first, since the tmpfs at StageDir may cover it.
	own := append(v.takeOwn(&m), v.takeTmp(&m)...)
	asked := v.takeMounts(&m)
	if !c.PrivateTmp {
		own = append(own, m.take("/tmp", "/tmp", unix.MOUNT_ATTR_NOSUID), m.take("/var/tmp", "/var/tmp", unix.MOUNT_ATTR_NOSUID))
	}
	if s.Group != nil {
		own = slices.Concat(own, takeCgroups(&m, s.Group), v.takeListedCgroups(&m))
	}
	init := m.take(s.Init, GuestProgram, readOnly)
	m.do(s.Init, func() error { // the state directory may be on a mount that allows no programs
		return unix.MountSetattr(init.tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_NOEXEC})
	})
	m.do("the image", func() error { return v.prepareUpperLayer(s.Changes) })
	options := s.overlayOptions(&m)

	m.mount("tmpfs", StageDir, inert, "mode=700")
	m.do(StageDir, func() error {
		initPoint := SharedDir + "/" + filepath.Base(GuestProgram)
		return errors.Join(os.Mkdir(RootDir, 0o755), os.Mkdir(SharedDir, 0o700), os.WriteFile(initPoint, nil, 0o600))
	})
	m.do("the image", func() error { return explainOverlay(unix.Mount("overlay", RootDir, "overlay", inert, options)) })
	if c.Account != nil && c.Account.Alias != nil {
		m.do("the image", func() error { return c.Account.nameInImage(RootDir) })
	}
	v.resolveTargets(&m, asked)
	if s.Group != nil {
		m.attach(m.take(s.Group.Unified, cgroupView, 0))
	}

	shared := m.take(SharedDir, GuestDir, 0)
	binds := stageBinds(&m, slices.Concat(own, asked, []graft{shared, init}))
	return binds, m.err
}

// stageBinds attaches each graft at a numbered path in StageDir, and returns the binds from there to its target.
func stageBinds(m *mounter, grafts []graft) (binds []Bind) {
	for i, g := range grafts {
		bind := Bind{Destination: g.target, Type: "bind", Source: StageDir + "/" + strconv.Itoa(i)}
		m.do(g.target, func() (err error) {
			bind.Options, err = g.options()
			return err
		})
		binds = append(binds, bind)
		m.attach(graft{tree: g.tree, target: bind.Source})
	}
	return binds
}

// options repeats the flags that a graft has, its source's included, since runc clears those that are not named.
func (g graft) options() ([]string, error) {
	var mount unix.Statfs_t
	err := unix.Fstatfs(g.tree, &mount)
	options := []string{"rbind", "nosuid", "nodev", "rw"}
	if mount.Flags&unix.ST_RDONLY != 0 {
		options[3] = "ro"
	}
	if mount.Flags&unix.ST_NOEXEC != 0 {
		options = append(options, "noexec")
	}
	return options, err
}

// overlayOptions returns the options of the overlay mount. It names the directories by descriptors, which are short and
// need no quoting. Those stay open for the shim's life, with the locks that keep the layers from being evicted.
func (s Stage) overlayOptions(m *mounter) string {
	var paths []string
	for i, dir := range append([]string{s.Changes, s.Scratch}, s.Layers...) {
		m.do(dir, func() error {
			fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			paths = append(paths, fdPath(fd))
			if err != nil || i < 2 {
				return err
			}
			return unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB)
		})
	}
	if m.err != nil {
		return ""
	}
	slices.Reverse(paths[2:])
	// Without volatile, each job's end would sync the whole disk. The rest keep Changes fit to be copied.
	return fmt.Sprintf("upperdir=%s,workdir=%s,lowerdir=%s,volatile,index=off,metacopy=off", paths[0], paths[1], strings.Join(paths[2:], ":"))
}

func explainOverlay(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("%w; the state directory must be on a filesystem that overlayfs can write to, such as ext4 or XFS", err)
	}
	if errors.Is(err, unix.ELOOP) {
		return errors.New("its directory holds jobd's own files, or lies among them")
	}
	return err
}

// prepareUpperLayer puts into the upper layer, and so over whatever the image has there, the mount points that
// every container has, and the files that name the host and its resolver.
func (v view) prepareUpperLayer(changes string) error {
	root, err := os.OpenRoot(changes)
	if err != nil {
		return err
	}
	defer root.Close()
	dirs := []string{"/proc", "/sys", "/dev", "/tmp", "/var/tmp", "/etc", JobDir, GuestDir}
	for name := range v.Inputs {
		dirs = append(dirs, filepath.Join(InputsDir, name))
	}
	dirs = append(dirs, SecretTargets(v.SecretFiles)...)
	for _, dir := range dirs {
		err = errors.Join(err, root.MkdirAll(dir[1:], 0o755))
	}
	for _, tmp := range []string{"tmp", "var/tmp"} { // runc gives a tmpfs the mode of its mount point
		err = errors.Join(err, root.Chmod(tmp, os.ModeSticky|0o777))
	}
	name, _ := os.Hostname()
	hosts := []byte("127.0.0.1 localhost " + name + "\n::1 localhost\n")
	resolver := []byte(v.Resolver)
	if !v.PrivateNetwork { // where the host has none, the job has empty ones
		hosts, _ = os.ReadFile("/etc/hosts")
		resolver, _ = os.ReadFile("/etc/resolv.conf")
	}
	return errors.Join(err, root.WriteFile("etc/hosts", hosts, 0o644), root.WriteFile("etc/resolv.conf", resolver, 0o644))
}

// resolveTargets replaces the targets of the job's mounts by where the image's links lead.
func (v view) resolveTargets(m *mounter, asked []graft) {
	taken := SecretTargets(v.SecretFiles)
	for i := range asked {
		m.do(asked[i].target, func() error {
			path, err := securejoin.SecureJoin(RootDir, asked[i].target)
			if err != nil {
				return err
			}
			target := filepath.Join("/", strings.TrimPrefix(path, RootDir))
			asked[i].target = target
			if v.Mounts[i].ForDevice && Holds("/dev", filepath.Dir(v.Mounts[i].Target)) {
				asked[i].target = v.Mounts[i].Target // the runtime makes /dev anew
				return nil
			}
			if !v.PrivateTmp && (Holds("/tmp", target) || Holds("/var/tmp", target)) {
				return errors.New("it would lie in the host's /tmp")
			}
			for _, tmp := range []string{"/tmp", "/var/tmp"} {
				if Holds(tmp, asked[i].target) && target != v.Mounts[i].Target { // those of the image will be covered
					return errors.New("a link in the image leads it into " + tmp)
				}
			}
			err = CheckTarget(target, taken)
			taken = append(taken, target)
			return err
		})
	}
}

// takeOwn copies the job's directory and its inputs, and makes the mount of its secret files.
func (v view) takeOwn(m *mounter) []graft {
	own := []graft{m.take(v.Dir, v.dirPath(), unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)}
	for _, name := range slices.Sorted(maps.Keys(v.Inputs)) {
		own = append(own, m.take(v.Inputs[name], filepath.Join(v.InputsPath(), name), readOnly|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV))
	}
	if len(v.SecretFiles) > 0 {
		own = append(own, v.takeSecrets(m))
	}
	return own
}

// takeCgroups copies the files by which runtimes such as Go's and Java's size themselves.
func takeCgroups(m *mounter, group *cgroup.Paths) (views []graft) {
	if len(group.V1) == 0 {
		return []graft{m.take(group.Unified, cgroupView, readOnly)}
	}
	for _, controller := range slices.Sorted(maps.Keys(group.V1)) {
		views = append(views, m.take(group.V1[controller], filepath.Join(cgroupView, controller.V1Name()), readOnly))
	}
	return views
}

// takeListedCgroups copies the groups that are not the job's own, and that it must not look into.
func (v view) takeListedCgroups(m *mounter) (views []graft) {
	for _, path := range v.ListedCgroupPaths() {
		views = append(views, m.take(v.ListedCgroups[filepath.Base(path)], path, readOnly))
	}
	return views
}

// ListedCgroupPaths returns where a container has the groups of ListedCgroups. Its runtime must mask them.
func (c *Config) ListedCgroupPaths() (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(c.ListedCgroups)) {
		paths = append(paths, filepath.Join(cgroupView, name))
	}
	return paths
}
