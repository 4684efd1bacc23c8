package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxPath = 1024 // bytes of an uploaded path, or of a link's target
	maxName = 255
	// writeStep is how much is written between two looks at the disk's free space.
	writeStep = 256 << 10
)

func badEntry(name, problem string) error {
	return fmt.Errorf("%w: %.200q %s", ErrInvalid, name, problem)
}

// cleanName checks the name of an archive's entry, and returns it clean. The top is ".".
func (p *put) cleanName(name string) (string, error) {
	clean, err := localName(name)
	steps := strings.Split(clean, "/")
	if len(clean) > p.longest || slices.ContainsFunc(steps, func(step string) bool { return len(step) > maxName }) {
		return "", fmt.Errorf("%w: %.200q is too long; a path can have %d bytes, and a name %d bytes", ErrLimit, name, p.longest, maxName)
	}
	return clean, err
}

// unpacker fills a put's directory. It checks that each path leads only through directories, and
// writes through an [os.Root] all the same.
type unpacker struct {
	*put
	root *os.Root
	// here is the directory that is being written to, parent its path, and modified the time to give back to it.
	here     *os.Root
	parent   string
	modified time.Time
	buffer   []byte
}

// unpack makes the PUT's directory, and has fill unpack the body into that.
func (p *put) unpack(fill func(*unpacker) error) error {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(p.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := &unpacker{put: p, root: root, buffer: make([]byte, 128<<10)}
	err = fill(u)
	if u.here != nil {
		err = errors.Join(err, u.leave())
	}
	return err
}

// enter gets a directory ready to be written to.
func (u *unpacker) enter(dir string) error {
	if dir == u.parent {
		return nil
	}
	if u.here != nil {
		if err := u.leave(); err != nil {
			return err
		}
	}
	here, err := u.reach(dir)
	if err != nil {
		return err
	}
	info, err := here.Lstat(".")
	if err != nil {
		return errors.Join(err, here.Close())
	}
	u.here = here
	u.parent = dir
	u.modified = info.ModTime()
	return nil
}

// leave gives the directory that was entered its time back, and closes it.
func (u *unpacker) leave() error {
	here := u.here
	u.here = nil
	return errors.Join(setTimeIn(here, ".", u.modified), here.Close())
}

// reach opens a directory. It checks each step, and makes those that are missing.
func (u *unpacker) reach(dir string) (*os.Root, error) {
	current, err := u.root.OpenRoot(".")
	if err != nil {
		return nil, err
	}
	end := -1 // of the steps taken, in dir
	for step := range strings.SplitSeq(dir, "/") {
		end += 1 + len(step)
		var next *os.Root
		err := u.ensureDir(current, dir[:end])
		if err == nil {
			next, err = current.OpenRoot(step)
		}
		current.Close()
		if err != nil {
			return nil, err
		}
		current = next
	}
	return current, nil
}

// ensureDir makes a directory in its parent, unless it is there.
func (u *unpacker) ensureDir(parent *os.Root, name string) error {
	base := path.Base(name)
	info, err := parent.Lstat(base)
	if err == nil && !info.IsDir() {
		return clash(name)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := u.admit(usage{entries: 1}, 0); err != nil {
		return err
	}
	return errors.Join(parent.Mkdir(base, 0o755), parent.Chmod(base, 0o755))
}

// admit charges an entry to the upload, and checks that the disk has room for the bytes that it will take.
func (u *unpacker) admit(more usage, onDisk int64) error {
	if err := u.charge(more); err != nil {
		return err
	}
	return u.uploads.room(onDisk)
}

// add unpacks one entry of an archive.
func (u *unpacker) add(entry *TarEntry, data io.Reader) error {
	if entry.Typeflag == tar.TypeXGlobalHeader { // git archive writes one
		return nil
	}
	name, err := u.cleanName(entry.Name)
	isTop := name == "." && entry.Typeflag == tar.TypeDir
	if err != nil || isTop {
		return err
	}
	if err := u.enter(path.Dir(name)); err != nil {
		return err
	}
	// The owner's bits let a jobd that is not root read and link what it stores.
	mode := fs.FileMode(entry.Mode).Perm()
	switch entry.Typeflag {
	case tar.TypeDir:
		err = u.addDir(name, mode|0o700)
	case tar.TypeReg, tar.TypeGNUSparse:
		err = u.addFile(name, mode|0o400, entry, data)
	case tar.TypeSymlink:
		err = u.addSymlink(name, entry.Linkname)
	case tar.TypeLink:
		err = u.addLink(name, entry.Linkname)
	default:
		err = badEntry(entry.Name, "is a device, a FIFO or the like; only files, directories and links can be sent")
	}
	if err != nil {
		return err
	}
	return setTimeIn(u.here, path.Base(name), entry.ModTime)
}

func (u *unpacker) addDir(name string, mode fs.FileMode) error {
	if err := u.ensureDir(u.here, name); err != nil {
		return err
	}
	return u.here.Chmod(path.Base(name), mode)
}

// vacate removes any earlier entry of a name, since the last one counts, and admits the new one.
func (u *unpacker) vacate(name string, size, onDisk int64) error {
	info, err := u.here.Lstat(path.Base(name))
	if err == nil && info.IsDir() {
		return clash(name)
	}
	if err == nil {
		if err := u.here.Remove(path.Base(name)); err != nil {
			return err
		}
	}
	return u.admit(usage{bytes: size, entries: 1}, onDisk)
}

// addFile unpacks a regular file, with its holes.
func (u *unpacker) addFile(name string, mode fs.FileMode, entry *TarEntry, data io.Reader) error {
	size := max(entry.Size, 0)
	onDisk := max(entry.dataSize(), 0)
	if entry.zerosAreHoles() { // it is checked as it is written
		onDisk = 0
	}
	if err := u.vacate(name, size, onDisk); err != nil {
		return err
	}
	file, err := u.here.OpenFile(path.Base(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w := &fileWriter{unpacker: u, file: file, paid: size, makeHoles: entry.zerosAreHoles()}
	err = w.fill(entry, data)
	if w.err == nil {
		err = unreadable(err)
	}
	if err == nil {
		err = file.Truncate(max(size, w.offset)) // it may end in a hole
	}
	if errors.Is(err, syscall.EFBIG) {
		err = fmt.Errorf("%w: %.200q is larger than a file can be on the server's disk", ErrLimit, name)
	}
	return errors.Join(err, file.Chmod(mode), file.Close())
}

// fileWriter holds a file to the limits, also when its size was not known or others fill the disk.
type fileWriter struct {
	*unpacker
	file      *os.File
	makeHoles bool
	offset    int64
	paid      int64 // charged, and not yet written
	unchecked int
	err       error
}

func (w *fileWriter) fill(entry *TarEntry, data io.Reader) error {
	if entry.extents == nil {
		return w.copy(data, entry.Size)
	}
	for _, part := range entry.extents {
		w.offset = part.offset
		if err := w.copy(io.LimitReader(data, part.length), part.length); err != nil {
			return err
		}
	}
	return nil
}

// copy writes all of data, which must have at least size bytes.
func (w *fileWriter) copy(data io.Reader, size int64) error {
	n, err := io.CopyBuffer(w, data, w.buffer)
	if err == nil && n < size {
		return io.ErrUnexpectedEOF
	}
	return err
}

func (w *fileWriter) Write(data []byte) (int, error) {
	w.paid -= int64(len(data))
	if w.paid < 0 {
		w.err = w.charge(usage{bytes: -w.paid})
		w.paid = 0
	}
	w.unchecked += len(data)
	if w.unchecked >= writeStep && w.err == nil {
		w.err = w.uploads.room(writeStep)
		w.unchecked = 0
	}
	if w.err == nil {
		w.err = w.store(data)
	}
	if w.err != nil {
		return 0, w.err
	}
	w.offset += int64(len(data))
	return len(data), nil
}

func (w *fileWriter) store(data []byte) error {
	if w.makeHoles {
		return writeSparse(w.file, data, w.offset)
	}
	_, err := w.file.WriteAt(data, w.offset)
	return err
}

func (u *unpacker) addSymlink(name, target string) error {
	if target == "" || len(target) > u.longest {
		return badEntry(name, fmt.Sprintf("is a link whose target is empty, or longer than %d bytes", u.longest))
	}
	if err := u.vacate(name, 0, 0); err != nil {
		return err
	}
	return u.here.Symlink(target, path.Base(name))
}

// addLink unpacks a hard link, whose target must be an earlier file of the same archive.
func (u *unpacker) addLink(name, target string) error {
	bad := badEntry(name, "is a hard link to no earlier file of this archive")
	target, err := u.cleanName(target)
	if err != nil {
		return bad
	}
	dir, err := u.reach(path.Dir(target))
	if err != nil {
		return err
	}
	defer dir.Close()
	info, err := dir.Lstat(path.Base(target))
	if err != nil || info.IsDir() {
		return bad
	}
	if target == name { // tar writes this for a file that is named twice
		return nil
	}
	if err := u.vacate(name, usageOf(info).bytes, 0); err != nil {
		return err
	}
	return u.root.Link(target, name)
}
