package files

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker"
)

// Merge returns a directory like an array's, whose members come from several arrays that have ended. It is made once for
// a reader, which is a plain job or an array, and a name. locate gives the directory of the array that has each member.
func (s *Store) Merge(reader, name string, locate func() (map[int64]string, error)) (string, error) {
	dir := filepath.Join(s.merged, reader, name)
	if _, err := os.Lstat(dir); err == nil {
		return dir, nil
	}
	members, err := locate()
	if err != nil {
		return "", err
	}
	_, err, _ = s.merging.Do(dir, func() (any, error) {
		if _, err := os.Lstat(dir); err == nil { // another member of the reader was quicker
			return nil, nil
		}
		return nil, s.merge(dir, members)
	})
	return dir, diskError(err)
}

// merge builds the directory aside and then renames it, so that one which has its name is whole, even after a power cut.
func (s *Store) merge(dir string, members map[int64]string) error {
	partial := filepath.Join(s.Uploads.partial(), rand.Text())
	defer worker.RemoveDir(partial) //nolint:errcheck // after an error, the next start removes it
	if err := makeDir(partial, 0o755); err != nil {
		return err
	}
	target, err := os.OpenRoot(partial)
	if err != nil {
		return err
	}
	defer target.Close()
	for index, array := range members {
		if err := linkMember(array, strconv.FormatInt(index, 10), target); err != nil {
			return err
		}
	}
	if err := errors.Join(syncDisk(partial), os.MkdirAll(filepath.Dir(dir), 0o700)); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}

// linkMember repeats a member's directory in target, with hard links to its files and with the same owners and modes.
func linkMember(array, index string, target *os.Root) error {
	root, err := os.OpenRoot(array)
	if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Lstat(index)
	if errors.Is(err, fs.ErrNotExist) { // the member never ran
		return nil
	}
	if err != nil {
		return err
	}
	var dirs []found
	err = walk(context.Background(), found{root: root, local: index, name: index, info: info}, 0, func(e found) error {
		if !e.info.IsDir() {
			return linkInto(target, e)
		}
		dirs = append(dirs, e)
		return target.Mkdir(e.name, 0o700)
	})
	for i := len(dirs) - 1; i >= 0 && err == nil; i-- { // the deepest first, while their parents can still be entered
		err = copyAttributes(target, dirs[i])
	}
	return err
}

// linkInto gives a file a hard link in another tree. Where the file system allows no link, it makes a copy.
func linkInto(target *os.Root, e found) error {
	from, err := e.root.Open(".")
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := target.Open(path.Dir(e.name))
	if err != nil {
		return err
	}
	defer to.Close()
	err = unix.Linkat(int(from.Fd()), e.local, int(to.Fd()), e.local, 0)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EMLINK) {
		return copyInto(target, e)
	}
	return os.NewSyscallError("linkat", err)
}

// copyInto is for a file that can have no more links, or none on that file system.
func copyInto(target *os.Root, e found) error {
	if e.info.Mode()&(fs.ModeType&^fs.ModeSymlink) != 0 { // a FIFO or socket has no content
		return nil
	}
	copied := filepath.Join(target.Name(), e.name)
	err := copyEntry(filepath.Join(e.root.Name(), e.local), copied, copyKeepingLinks())
	owner := e.info.Sys().(*syscall.Stat_t)
	return cmp.Or(err, os.Lchown(copied, int(owner.Uid), int(owner.Gid)))
}

func copyAttributes(target *os.Root, dir found) error {
	owner := dir.info.Sys().(*syscall.Stat_t)
	return errors.Join(
		target.Lchown(dir.name, int(owner.Uid), int(owner.Gid)),
		target.Chtimes(dir.name, dir.info.ModTime(), dir.info.ModTime()),
		target.Chmod(dir.name, dir.info.Mode()),
	)
}

// SweepMerged deletes the directories that [Store.Merge] made for the readers that have ended.
func (s *Store) SweepMerged(hasEnded func(reader string) (bool, error)) error {
	readers, err := os.ReadDir(s.merged)
	if err != nil {
		return err
	}
	for _, reader := range readers {
		ended, err := hasEnded(reader.Name())
		if ended {
			err = worker.RemoveDir(filepath.Join(s.merged, reader.Name()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
