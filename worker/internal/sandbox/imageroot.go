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

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// imageRoot builds a container's root at [RootDir]: an overlay of the image's layers, each seen through the container's ids.
type imageRoot struct {
	view
	stage *Stage

	changes, scratch string   // the paths of descriptors, which are short and need no quoting
	layers           []string // likewise, highest first
	copies           []graft  // of the layers' mounts, in the same order
}

// take opens the directories. The descriptors stay open for the shim's life, with the locks that keep the layers from
// being evicted.
func (r *imageRoot) take(m *mounter) {
	open := func(dir string) (fd int) {
		m.do(dir, func() (err error) {
			fd, err = unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
			return err
		})
		return fd
	}
	r.changes = fdPath(open(r.stage.Changes))
	r.scratch = fdPath(open(r.stage.Scratch))
	for i, dir := range slices.Backward(r.stage.Layers) {
		fd := open(dir)
		m.do(dir, func() error { return unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) })
		r.layers = append(r.layers, fdPath(fd))
		if r.Image != nil {
			r.copies = append(r.copies, m.take(fdPath(fd), StageDir+"/layer"+strconv.Itoa(i), readOnly))
		}
	}
}

// identify sets the stage's identity, unless it has one. That takes the image's accounts, and so a first look at its files.
func (r *imageRoot) identify(m *mounter) {
	if r.stage.Identity != nil {
		return
	}
	const preview = StageDir + "/preview"
	m.do("the image", func() error {
		if err := os.Mkdir(preview, 0o700); err != nil {
			return err
		}
		// An overlay with no upper layer needs two lower ones.
		options := "lowerdir=" + strings.Join(r.layers, ":") + ":" + RootDir + ",metacopy=off"
		return explainOverlay(unix.Mount("overlay", preview, "overlay", inert|unix.MS_RDONLY, options))
	})
	if m.err != nil {
		return
	}
	user, err := lookUpUser(preview, r.Image.User)
	if err != nil {
		m.err = err
		return
	}
	m.drop(preview)
	r.stage.Identity, m.err = r.newIdentity(user)
}

// mapLayers makes the container's user namespace, and shows each layer's owners as the host's ids for them.
func (r *imageRoot) mapLayers(m *mounter) {
	namespace := -1
	m.do("the container's user namespace", func() (err error) {
		namespace, err = r.stage.Identity.openNamespace(r.Image.FirstID + BlockSize - 1)
		if err != nil {
			return err
		}
		m.trees = append(m.trees, namespace)
		return nil
	})
	m.attach(m.take(fdPath(namespace), UserNamespacePath, 0))
	for i, layer := range r.copies {
		m.do("the image", func() error {
			err := unix.MountSetattr(layer.tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{
				Attr_set:  unix.MOUNT_ATTR_IDMAP,
				Userns_fd: uint64(namespace),
			})
			if err != nil {
				return fmt.Errorf("its files must be on a filesystem that has idmapped mounts, such as ext4, XFS or Btrfs: %w", err)
			}
			return nil
		})
		m.attach(layer)
		r.layers[i] = layer.target
	}
}

// mount mounts the overlay, and gives a new container the files that each has.
func (r *imageRoot) mount(m *mounter) {
	if r.Image != nil {
		r.identify(m)
		r.mapLayers(m)
	}
	if !r.stage.Restored {
		m.do("the image", r.copyRootAttributes)
	}
	// Without volatile, each job's end would sync the whole disk. The rest keep Changes fit to be copied.
	options := fmt.Sprintf("upperdir=%s,workdir=%s,lowerdir=%s,volatile,index=off,metacopy=off", r.changes, r.scratch, strings.Join(r.layers, ":"))
	m.do("the image", func() error { return explainOverlay(unix.Mount("overlay", RootDir, "overlay", inert, options)) })
	if !r.stage.Restored {
		m.do("the image", r.addOwnFiles)
	}
}

func explainOverlay(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("%w; it needs Linux 5.19 or later, and the state directory on a filesystem that overlayfs can write to, such as ext4 or XFS", err)
	}
	if errors.Is(err, unix.ELOOP) {
		return errors.New("its directory holds jobd's own files, or lies among them")
	}
	return err
}

// copyRootAttributes gives the upper layer, whose owner and mode the overlay's root has, those of the image's. Everyone may
// enter it, since a temporary directory that serves as an image is often closed.
func (r *imageRoot) copyRootAttributes() error {
	var top unix.Stat_t
	if err := unix.Stat(r.layers[0], &top); err != nil {
		return err
	}
	return errors.Join(unix.Chown(r.changes, int(top.Uid), int(top.Gid)), unix.Chmod(r.changes, top.Mode&0o7777|0o555))
}

// addOwnFiles puts, over whatever the image has there, the mount points that every container has, and the files that name
// the host, its resolver and the job's ids.
func (r *imageRoot) addOwnFiles() error {
	id := r.stage.Identity
	dirs := []string{"/proc", "/sys", "/dev", "/tmp", "/var/tmp", "/etc", JobDir, GuestDir}
	for name := range r.Inputs {
		dirs = append(dirs, filepath.Join(InputsDir, name))
	}
	for _, dir := range append(dirs, SecretTargets(r.SecretFiles)...) {
		if err := id.makeDirectories(RootDir, dir); err != nil {
			return err
		}
	}
	name, _ := os.Hostname()
	hosts := []byte("127.0.0.1 localhost " + name + "\n::1 localhost\n")
	resolver := []byte(r.Resolver)
	if !r.PrivateNetwork { // where the host has none, the job has empty ones
		hosts, _ = os.ReadFile("/etc/hosts")
		resolver, _ = os.ReadFile(resolverPath)
	}
	return errors.Join(id.replaceFile(RootDir+"/etc/hosts", hosts), id.replaceFile(RootDir+resolverPath, resolver), id.addNames(RootDir))
}

// checkRestoredTargets refuses a checkpoint whose job has put a link on the way to a mount point, which the runtime would
// follow as root.
func checkRestoredTargets(m *mounter, grafts []graft) {
	for _, g := range grafts {
		m.do(g.target, func() error {
			path, err := securejoin.SecureJoin(RootDir, g.target)
			if err == nil && path != RootDir+g.target {
				return errors.New("the job put a link on the way there before its checkpoint")
			}
			return err
		})
	}
}

// replaceFile puts a file of the container's root in the place of whatever is at path. Its directory must be no link.
func (id *Identity) replaceFile(path string, content []byte) error {
	err := os.RemoveAll(path)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path, content, 0o644), id.giveToRoot(path))
}

// makeDirectories makes each step of a path beneath root a directory, in the place of a link or file. One that the image has
// keeps its owner and mode.
func (id *Identity) makeDirectories(root, path string) error {
	for name := range strings.SplitSeq(path[1:], "/") {
		root = filepath.Join(root, name)
		info, err := os.Lstat(root)
		if err == nil && info.IsDir() {
			continue
		}
		err = os.Remove(root)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := errors.Join(os.Mkdir(root, 0o755), id.giveToRoot(root)); err != nil {
			return err
		}
	}
	return nil
}
