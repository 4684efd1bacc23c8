package image

import (
	"archive/tar"
	"errors"
	"io"
	"math"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

// These estimate the space that a filesystem spends on an entry.
const (
	block     = 4096
	entryCost = 512
	longLink  = 60 // a shorter one fits in the inode
)

// create makes an entry in the current directory, in place of any that this layer has there.
//
// Extended attributes are left out. Some would steer the overlay or a security module, and a job
// cannot gain a file's capabilities, so it could not run a program that has them.
func (t *tree) create(name string, h *tar.Header, content io.Reader) error {
	cost := int64(entryCost)
	if h.Typeflag == tar.TypeDir || len(h.Linkname) >= longLink {
		cost += block
	}
	err := t.room.take(cost)
	if err != nil {
		return err
	}
	if h.Typeflag == tar.TypeDir {
		err = t.createDirectory(name)
	} else {
		err = t.createOther(name, h, content)
	}
	if err != nil {
		return err
	}
	return describe(t.current().fd, name, h)
}

// createDirectory makes a directory in the current one, unless that is there already.
func (t *tree) createDirectory(name string) error {
	dir := t.current().fd
	old, err := t.stat(dir, name)
	if err != nil || old.is(unix.S_IFDIR) {
		return err
	}
	err = t.clear(name)
	if err != nil {
		return err
	}
	err = unix.Mkdirat(dir, name, 0o700)
	if err != nil || old == nil {
		return err
	}
	return makeOpaque(dir, name) // what was there hid the lower layers, and they stay hidden
}

// createOther makes anything but a directory.
func (t *tree) createOther(name string, h *tar.Header, content io.Reader) error {
	if err := t.clear(name); err != nil {
		return err
	}
	dir := t.current().fd
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), name)
		return errors.Join(t.fill(file, h.Size, content), file.Close())
	case tar.TypeFifo:
		return unix.Mkfifoat(dir, name, 0o600)
	case tar.TypeSymlink:
		if h.Linkname == "" {
			return invalid("a symbolic link leads nowhere")
		}
		return unix.Symlinkat(h.Linkname, dir, name)
	}
	return invalid("an entry has the unknown type %q", h.Typeflag)
}

// fill writes a file. It takes room as the content comes, so that a size that is only claimed evicts nothing.
func (t *tree) fill(file *os.File, size int64, content io.Reader) error {
	if err := t.room.check(size); err != nil {
		return err
	}
	for ; size > 0; size -= int64(len(t.buffer)) {
		piece := t.buffer[:min(size, int64(len(t.buffer)))]
		_, err := io.ReadFull(content, piece)
		if err != nil {
			return damaged(err)
		}
		if t.stopped() != nil {
			return errStopped
		}
		err = t.room.take(int64(len(piece)+block-1) / block * block)
		if err != nil {
			return err
		}
		if _, err := file.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// describe sets the owner, mode and time of an entry that has the header's type.
func describe(dir int, name string, h *tar.Header) error {
	if min(h.Uid, h.Gid) < 0 || int64(max(h.Uid, h.Gid)) >= math.MaxUint32 {
		return invalid("the owner %d:%d is out of range", h.Uid, h.Gid)
	}
	err := unix.Fchownat(dir, name, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && h.Typeflag != tar.TypeSymlink { // chmod would follow it
		// A set-ID bit gives nobody anything: only root can enter a layer's directory, and a container's root is nosuid.
		err = unix.Fchmodat(dir, name, uint32(h.Mode&0o7777), 0)
	}
	if err != nil {
		return err
	}
	return setTime(dir, name, h.ModTime)
}

func setTime(dir int, name string, t time.Time) error {
	spec, _ := unix.TimeToTimespec(t) // zero if it is out of range
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{spec, spec}, unix.AT_SYMLINK_NOFOLLOW)
}

// clear removes what this layer has at a name in the current directory.
func (t *tree) clear(name string) error {
	err := unix.Unlinkat(t.current().fd, name, 0)
	if errors.Is(err, unix.EISDIR) {
		return t.root.RemoveAll(path.Join(t.current().path, name))
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// copyUp repeats a lower layer's entry in this one.
func (t *tree) copyUp(name string, e *entry) (err error) {
	h := e.header()
	if e.is(unix.S_IFLNK) {
		h.Linkname, err = e.readlink()
		if err != nil {
			return err
		}
	}
	if !e.is(unix.S_IFREG) {
		return t.create(name, h, nil)
	}
	fd, err := unix.Openat(e.dir, e.path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	return t.create(name, h, file)
}

// header describes a lower layer's entry. Where there is none, it is that of a directory which a
// layer uses but does not list.
func (e *entry) header() *tar.Header {
	if e == nil {
		return &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}
	}
	h := &tar.Header{
		Typeflag: tar.TypeReg,
		Mode:     int64(e.Mode),
		Uid:      int(e.Uid),
		Gid:      int(e.Gid),
		Size:     e.Size,
		ModTime:  time.Unix(e.Mtim.Unix()),
	}
	switch e.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
	case unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	case unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
	}
	return h
}

func (e *entry) readlink() (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(e.dir, e.path, target)
	return string(target[:max(n, 0)]), err
}
