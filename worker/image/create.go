package image

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// These are about what a filesystem spends.
const (
	block     = 4096
	entryCost = 512
)

// cost is the room that an entry takes, apart from a file's content.
func cost(h *tar.Header) int64 {
	var extra int64
	for name, value := range attributes(h) {
		extra += int64(len(name) + len(value))
	}
	if len(h.Linkname) >= 60 { // a shorter one fits in the inode
		extra += block
	}
	if h.Typeflag == tar.TypeDir {
		extra += block
	}
	return entryCost + inBlocks(extra)
}

func inBlocks(n int64) int64 { return (n + block - 1) / block * block }

// create makes an entry in the current directory, in place of any that this layer has there.
func (t *tree) create(name string, h *tar.Header, content io.Reader) error {
	if err := t.room.take(cost(h)); err != nil {
		return err
	}
	var err error
	dir := t.current().fd
	if h.Typeflag == tar.TypeDir {
		err = t.createDirectory(name, h)
	} else if _, err = t.clear(name); err == nil {
		err = t.createOther(name, h, content)
	}
	if err != nil {
		return err
	}
	return setTime(dir, name, timespec(h.ModTime))
}

func (t *tree) createDirectory(name string, h *tar.Header) error {
	dir := t.current().fd
	old, err := t.stat(dir, name)
	if err != nil {
		return err
	} else if !old.is(unix.S_IFDIR) {
		if replaced, err := t.clear(name); err != nil {
			return err
		} else if err := unix.Mkdirat(dir, name, 0o700); err != nil {
			return err
		} else if replaced { // what was there hid the lower layers, and they stay hidden
			if err := makeOpaque(dir, name); err != nil {
				return err
			}
		}
	}
	fd, err := openDirectory(dir, name)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return setAttributes(fd, h)
}

func (t *tree) createOther(name string, h *tar.Header, content io.Reader) error {
	dir := t.current().fd
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		if err := t.fill(fd, h.Size, content); err != nil {
			unix.Close(fd)
			return err
		}
		return errors.Join(setAttributes(fd, h), unix.Close(fd))
	case tar.TypeFifo:
		if err := unix.Mkfifoat(dir, name, 0o600); err != nil {
			return err
		}
		return errors.Join(setOwner(dir, name, h), unix.Fchmodat(dir, name, uint32(h.Mode&0o777), 0))
	case tar.TypeSymlink:
		if h.Linkname == "" {
			return invalid("a symbolic link leads nowhere")
		} else if err := unix.Symlinkat(h.Linkname, dir, name); err != nil {
			return err
		}
		return setOwner(dir, name, h)
	}
	return invalid("an entry has the unknown type %q", h.Typeflag)
}

// fill takes room as the content comes, so that a size that is only claimed evicts nothing.
func (t *tree) fill(fd int, size int64, content io.Reader) error {
	if err := t.room.check(size); err != nil {
		return err
	}
	for size > 0 {
		piece := t.buffer[:min(size, int64(len(t.buffer)))]
		if _, err := io.ReadFull(content, piece); err != nil {
			return damaged(err)
		} else if t.stopped() != nil {
			return errStopped
		} else if err := t.room.take(inBlocks(int64(len(piece)))); err != nil {
			return err
		}
		for size -= int64(len(piece)); len(piece) > 0; {
			n, err := unix.Write(fd, piece)
			if err != nil {
				return err
			}
			piece = piece[n:]
		}
	}
	return nil
}

// clear removes what this layer has at a name in the current directory, and reports whether it had anything.
func (t *tree) clear(name string) (bool, error) {
	err := removeAt(t.current().fd, name)
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return true, err
}

func removeAt(dir int, name string) error {
	if err := unix.Unlinkat(dir, name, 0); !errors.Is(err, unix.EISDIR) {
		return err
	}
	fd, err := openDirectory(dir, name)
	if err != nil {
		return err
	} else if err := eachName(fd, func(child string) error { return removeAt(fd, child) }); err != nil {
		return err
	}
	return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
}

func (t *tree) copyUp(name string, e *entry) error {
	h, file, err := e.header()
	if err != nil {
		return err
	}
	defer file.Close()
	return t.create(name, h, file)
}

// implied describes a directory that a layer uses but does not list. An overlay shows the highest
// layer's owner and mode, so those of the directory beneath, if there is one, must be repeated.
func implied(lower *entry) (*tar.Header, error) {
	if lower == nil {
		return &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}, nil
	}
	h, file, err := lower.header()
	if err != nil {
		return nil, err
	}
	return h, file.Close()
}

// header describes a lower layer's entry, and opens it if it is a file or a directory.
func (e *entry) header() (h *tar.Header, file *os.File, err error) {
	h = &tar.Header{Typeflag: tar.TypeReg, Mode: int64(e.Mode), Uid: int(e.Uid), Gid: int(e.Gid), Size: e.Size, ModTime: time.Unix(e.Mtim.Unix())}
	switch {
	case e.is(unix.S_IFLNK):
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = e.readlink()
		return h, nil, err
	case e.is(unix.S_IFIFO):
		h.Typeflag = tar.TypeFifo
		return h, nil, nil
	case e.is(unix.S_IFDIR):
		h.Typeflag = tar.TypeDir
	}
	fd, err := unix.Openat(e.dir, e.path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	} else if h.PAXRecords, err = readAttributes(fd); err != nil {
		unix.Close(fd)
		return nil, nil, err
	}
	return h, os.NewFile(uintptr(fd), e.path), nil
}

func (e *entry) readlink() (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(e.dir, e.path, target)
	return string(target[:max(n, 0)]), err
}
