package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxDepth    = 256
	maxSymlinks = 40
	maxSteps    = 1 << 24 // a short entry can ask for a long walk

	opaqueAttribute = "trusted.overlay.opaque"
)

// tree is a layer being made, seen as an overlay would show it above the lower ones.
//
// The kernel is never left to follow an image's symbolic link. Each change names one entry in an open
// directory of the new layer, and a path in a lower layer is used only once each step was a directory there.
type tree struct {
	stopped func() error
	room    *room
	root    *os.Root
	lowers  []int        // their roots, highest first
	stack   []*directory // from the root to the current one
	steps   int
	buffer  []byte
}

// directory is open in the new layer.
type directory struct {
	fd       int
	name     string
	path     string // from the root
	lowers   []int  // the roots of the layers whose directory of this path shows through
	modified time.Time
}

// entry is what a name stands for, in the layer whose descriptor is dir.
type entry struct {
	dir  int
	path string
	unix.Stat_t
}

func (e *entry) is(kind uint32) bool { return e != nil && e.Mode&unix.S_IFMT == kind }

// whiteout reports whether the entry hides a name. Layers hold no other devices, so the type is enough to tell.
func (e *entry) whiteout() bool { return e.is(unix.S_IFCHR) }

func openDirectory(dir int, name string) (int, error) {
	return unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// open makes the root. The tree must be closed even if that fails.
func (t *tree) open(ctx context.Context, dir string, lowers []string) error {
	t.stopped = ctx.Err
	for _, lower := range slices.Backward(lowers) {
		fd, err := openDirectory(unix.AT_FDCWD, lower)
		if err != nil {
			return err
		}
		t.lowers = append(t.lowers, fd)
	}
	err := os.Mkdir(dir, 0o700)
	if err != nil {
		return err
	}
	t.root, err = os.OpenRoot(dir)
	if err != nil {
		return err
	}
	fd, err := openDirectory(unix.AT_FDCWD, dir)
	if err != nil {
		return err
	}
	t.stack = []*directory{{fd: fd, path: ".", lowers: t.lowers}}
	inherited, err := t.below(".")
	if err != nil {
		return err
	}
	return t.setRoot(inherited.header())
}

func (t *tree) setRoot(h *tar.Header) error {
	t.stack[0].modified = h.ModTime
	return errors.Join(t.room.take(entryCost+block), describe(t.stack[0].fd, ".", h))
}

func (t *tree) close() error {
	for _, fd := range t.lowers {
		unix.Close(fd)
	}
	if t.root != nil {
		t.root.Close()
	}
	return t.leaveTo(0)
}

func (t *tree) current() *directory { return t.stack[len(t.stack)-1] }

// leaveTo closes directories, and puts back the times that making entries in them has changed.
func (t *tree) leaveTo(depth int) (err error) {
	for len(t.stack) > depth {
		d := t.current()
		err = errors.Join(err, setTime(d.fd, ".", d.modified), unix.Close(d.fd))
		t.stack = t.stack[:len(t.stack)-1]
	}
	return err
}

// walk makes a directory current, and creates what is missing. It follows links as a job would,
// for which ".." and "/" end at the root.
func (t *tree) walk(dir string) error {
	names := strings.Split(dir, "/")
	depth := 1
	for len(names) > 0 && depth < len(t.stack) && t.stack[depth].name == names[0] {
		names = names[1:]
		depth++
	}
	err := t.leaveTo(depth)
	for links := 0; err == nil && len(names) > 0; {
		var link string
		link, err = t.enter(names[0])
		names = names[1:]
		if link == "" {
			continue
		}
		links++
		if links > maxSymlinks {
			return invalid("a path goes through too many symbolic links")
		}
		if path.IsAbs(link) {
			err = t.leaveTo(1)
		}
		names = append(strings.Split(link, "/"), names...)
	}
	return err
}

// enter takes one step, unless name is a symbolic link, whose target it returns.
func (t *tree) enter(name string) (link string, err error) {
	err = t.step()
	if err != nil || name == "" || name == "." {
		return "", err
	}
	if name == ".." {
		return "", t.leaveTo(max(len(t.stack)-1, 1))
	}
	e, own, err := t.find(name)
	switch {
	case err != nil:
		return "", err
	case e.is(unix.S_IFLNK):
		return e.readlink()
	case e != nil && !e.is(unix.S_IFDIR):
		return "", invalid("a path goes through %.100q, which is not a directory", name)
	case !own:
		// An overlay shows the highest layer's owner and mode, so those beneath must be repeated.
		if err := t.create(name, e.header(), nil); err != nil {
			return "", err
		}
	}
	return "", t.push(name)
}

// push makes a directory of the new layer current, and works out which lower layers show through it.
func (t *tree) push(name string) (err error) {
	if len(t.stack) > maxDepth {
		return invalid("its directories are nested more than %d deep", maxDepth)
	}
	parent := t.current()
	d := &directory{name: name, path: path.Join(parent.path, name)}
	d.fd, err = openDirectory(parent.fd, name)
	if err != nil {
		return err
	}
	t.stack = append(t.stack, d)
	var stat unix.Stat_t
	if err := unix.Fstat(d.fd, &stat); err != nil {
		return err
	}
	d.modified = time.Unix(stat.Mtim.Unix())
	hidden, err := opaque(d.fd, ".")
	for i := 0; err == nil && !hidden && i < len(parent.lowers); i++ {
		var e *entry
		e, err = t.stat(parent.lowers[i], d.path)
		if e.is(unix.S_IFDIR) {
			d.lowers = append(d.lowers, e.dir)
			hidden, err = opaque(e.dir, e.path)
		} else {
			hidden = e != nil
		}
	}
	return err
}

func opaque(dir int, name string) (bool, error) {
	fd, err := openDirectory(dir, name)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	_, err = unix.Fgetxattr(fd, opaqueAttribute, nil)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return false, nil
	}
	return err == nil, err
}

// find returns what a job would see at a name in the current directory, and whether this layer has it.
func (t *tree) find(name string) (e *entry, own bool, err error) {
	e, err = t.stat(t.current().fd, name)
	if err != nil || e.whiteout() {
		return nil, false, err
	}
	if e != nil {
		return e, true, nil
	}
	e, err = t.below(name)
	return e, false, err
}

// below is find for the lower layers alone.
func (t *tree) below(name string) (*entry, error) {
	d := t.current()
	for _, root := range d.lowers {
		e, err := t.stat(root, path.Join(d.path, name))
		if err != nil || e.whiteout() {
			return nil, err
		}
		if e != nil {
			return e, nil
		}
	}
	return nil, nil
}

// stat returns the entry at a path of one layer, or nil if there is none.
func (t *tree) stat(dir int, path string) (*entry, error) {
	if err := t.step(); err != nil {
		return nil, err
	}
	e := &entry{dir: dir, path: path}
	err := unix.Fstatat(dir, path, &e.Stat_t, unix.AT_SYMLINK_NOFOLLOW)
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}

// step counts one unit of work against the layer's limit.
func (t *tree) step() error {
	t.steps++
	if t.steps > maxSteps {
		return fmt.Errorf("%w: a layer's paths take too long to follow", ErrTooLarge)
	}
	if t.stopped() != nil {
		return errStopped
	}
	return nil
}
