package files

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Unpack adds a tar archive from another node to a directory that only jobd writes to, and makes that if need be. It
// has the checks of an upload, but not the limits.
func (s *Store) Unpack(dir string, archive io.Reader) error {
	p := &put{uploads: s.Uploads, longest: maxTreePath + maxName, dir: dir}
	return diskError(p.unpack(func(u *unpacker) error { return u.addAll(archive) }))
}

// Give makes an account the owner of a directory from [Store.Unpack], and of all in it.
func Give(dir string, uid, gid int) error {
	return Whole(dir).walkCopy(func(e found) error { return e.root.Lchown(e.local, uid, gid) })
}

// walkCopy visits a copy, which for an array is one level deeper than any member's directory.
func (s Source) walkCopy(visit visitor) error {
	e, err := s.find("")
	if err != nil {
		return err
	}
	defer e.root.Close()
	return walk(context.Background(), e, -1, visit)
}

// InputsDir returns the path of a job's inputs, which a member shares with its array.
func (s *Store) InputsDir(id string) string {
	job, _, _ := strings.Cut(id, ".")
	return filepath.Join(s.inputs, job)
}

const backupLock = "backup.lock"

// KeepAll keeps a server from deleting any job's files or output until the file is closed. It waits
// for a deletion that is under way.
func KeepAll(stateDir string) (*os.File, error) {
	return lockFile(filepath.Join(stateDir, backupLock), unix.LOCK_EX)
}

// Deleting calls remove, unless a backup is being made.
func (s *Store) Deleting(remove func() error) error {
	lock, err := lockFile(filepath.Join(filepath.Dir(s.files), backupLock), unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	return remove()
}

// lockFile makes a file if need be, and returns it with a flock on it.
func lockFile(path string, how int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(file.Fd()), how)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, errors.Join(err, file.Close())
		}
	}
}
