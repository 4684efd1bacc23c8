package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

var errTooManyToSync = errors.New("too many files to sync one by one")

// SyncResults syncs what a job that has ended left in its directory. If that is nothing, it costs no sync.
func (s *Store) SyncResults(id string) error {
	dir := s.Dir(id)
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer root.Close()
	top := found{root: root, local: "."}
	top.info, err = root.Lstat(".")
	if err != nil {
		return err
	}
	// No process of the job's is left, so the paths stay as they are found.
	var paths []string
	seen := 0
	err = walk(context.Background(), top, 0, func(e found) error {
		seen++
		if seen > maxSyncs {
			return errTooManyToSync
		}
		if e.info.IsDir() || e.info.Mode().IsRegular() {
			paths = append(paths, filepath.Join(dir, e.name))
		}
		return nil
	})
	if seen == 1 && err == nil {
		return nil
	}
	for _, path := range slices.Compact(append(paths, filepath.Dir(dir), s.files)) {
		if err == nil {
			err = Sync(path)
		}
	}
	failure, ok := errors.AsType[*fs.PathError](err)
	if ok && failure.Op == "sync" {
		return err // the kernel tells of a failed write only once, so a second try would seem to succeed
	}
	if err != nil { // also for a path that is too deep or, without root, unreadable
		return syncDisk(s.files)
	}
	return nil
}
