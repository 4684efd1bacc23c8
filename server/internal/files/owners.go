package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Owner is a uid and a gid.
type Owner struct{ UID, GID int }

func uidOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// ChangeOwner gives to one owner what another has in the directory of a job that has ended, or of an array.
// It is quick if that has been done, since a job's directory itself changes last.
func ChangeOwner(dir string, from, to Owner) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if uidOf(info) != 0 {
		return changeOwnerOfJob(dir, from, to)
	}
	members, err := os.ReadDir(dir) // root has only the directories of arrays, and of jobs that never ran
	for _, member := range members {
		if member.IsDir() {
			err = errors.Join(err, changeOwnerOfJob(filepath.Join(dir, member.Name()), from, to))
		}
	}
	return err
}

func changeOwnerOfJob(dir string, from, to Owner) error {
	top, err := os.Lstat(dir)
	if err != nil || uidOf(top) != from.UID {
		return err
	}
	err = Whole(dir).walk(context.Background(), func(e found) error {
		if uidOf(e.info) != from.UID || os.SameFile(e.info, top) {
			return nil
		}
		return e.root.Lchown(e.local, to.UID, to.GID)
	})
	if err != nil && !errors.Is(err, ErrLimit) { // what lies too deep to walk keeps its owner
		return diskError(err)
	}
	return os.Lchown(dir, to.UID, to.GID)
}
