package sandbox

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Reclaim gives to an account all that is in dir, and dir itself, where the owner or group is in its block of subordinate
// ids. The kernel takes the set-ID bits from such programs. Nothing may be changing the tree, which may have any depth.
// No link is followed.
func Reclaim(dir *os.File, account *Account, firstID int) error {
	w := &reclaimer{account: account, firstID: firstID}
	defer func() { _ = w.current.Close() }()
	if err := w.move(int(dir.Fd()), "."); err != nil {
		return err
	}
	if _, err := w.reclaim("."); err != nil {
		return err
	}
	top, err := w.reclaimEntries()
	unvisited := [][]string{top} // the subdirectories that are left, of each directory down to the current one
	for err == nil {
		last := len(unvisited) - 1
		names := unvisited[last]
		switch {
		case len(names) > 0:
			unvisited[last] = names[1:]
			names, err = w.descend(names[0])
			unvisited = append(unvisited, names)
		case last == 0:
			return nil
		default:
			unvisited = unvisited[:last]
			err = w.move(int(w.current.Fd()), "..")
		}
	}
	return err
}

// reclaimer walks a tree with one descriptor.
type reclaimer struct {
	account *Account
	firstID int
	current *os.File
}

func (w *reclaimer) move(from int, name string) error {
	fd, err := unix.Openat(from, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	_ = w.current.Close() // it is nil at first
	w.current = os.NewFile(uintptr(fd), name)
	return nil
}

func (w *reclaimer) descend(name string) (subdirectories []string, _ error) {
	if err := w.move(int(w.current.Fd()), name); err != nil {
		return nil, err
	}
	return w.reclaimEntries()
}

func (w *reclaimer) reclaimEntries() (subdirectories []string, _ error) {
	for {
		names, err := w.current.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return subdirectories, nil
		}
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			isDir, err := w.reclaim(name)
			if err != nil {
				return nil, err
			}
			if isDir {
				subdirectories = append(subdirectories, name)
			}
		}
	}
}

// reclaim gives one entry of the current directory to the account, if it has a subordinate id.
func (w *reclaimer) reclaim(name string) (isDir bool, err error) {
	dir := int(w.current.Fd())
	var file unix.Stat_t
	err = unix.Fstatat(dir, name, &file, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && (w.isSubordinate(file.Uid) || w.isSubordinate(file.Gid)) {
		err = unix.Fchownat(dir, name, w.account.UID, w.account.GID, unix.AT_SYMLINK_NOFOLLOW)
	}
	return file.Mode&unix.S_IFMT == unix.S_IFDIR, err
}

func (w *reclaimer) isSubordinate(id uint32) bool {
	return w.firstID <= int(id) && int(id) < w.firstID+BlockSize
}
