package image

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	maxLayerBytes = 64 << 30
	// These are left free, or a third of a small disk. It is more than output leaves, so that images give way first.
	reserveBytes  = 1 << 30
	reserveInodes = 1 << 16
)

// room is the share of the cache that one layer takes, bit by bit, as it is unpacked.
type room struct {
	store   *Store
	beneath int64 // the size of the image's lower layers
	taken   int64
}

// check refuses what could never fit, before anything is evicted for it.
func (r *room) check(n int64) error {
	s := r.store
	if n > maxLayerBytes-r.taken {
		return fmt.Errorf("%w: a layer unpacks to more than the limit of %s", ErrTooLarge, bytesText(maxLayerBytes))
	}
	if s.maxBytes > 0 && r.beneath+r.taken+n > s.maxBytes {
		return fmt.Errorf("%w: it unpacks to more than the image cache's limit of %s", ErrTooLarge, bytesText(s.maxBytes))
	}
	short, err := s.diskShortage(n)
	if err == nil && short > s.Size()-r.beneath-r.taken {
		return errDiskFull
	}
	return err
}

// take counts n bytes that are about to be written, and evicts what is in their way.
func (r *room) take(n int64) error {
	if err := r.check(n); err != nil {
		return err
	}
	s := r.store
	s.evicting.Lock()
	defer s.evicting.Unlock()
	for {
		short, err := s.diskShortage(n)
		if err != nil {
			return err
		}
		var over int64
		if s.maxBytes > 0 {
			over = s.Size() + n - s.maxBytes
		}
		if short <= 0 && over <= 0 {
			break
		}
		if s.evict(max(short, over)) {
			continue
		}
		if short > 0 {
			return errDiskFull
		}
		return fmt.Errorf("%w: the rest of the image cache's %s is in use; try again when other jobs have ended, or checkpoints have been removed", ErrTooLarge, bytesText(s.maxBytes))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size += n
	r.taken += n
	return nil
}

// diskShortage is how much must be freed before n bytes are written.
func (s *Store) diskShortage(n int64) (int64, error) {
	var disk unix.Statfs_t
	err := unix.Fstatfs(int(s.lock.Fd()), &disk)
	if err != nil || disk.Blocks == 0 { // ramfs reports no size
		return 0, err
	}
	size := int64(disk.Blocks) * disk.Bsize
	free := int64(disk.Bavail) * disk.Bsize
	short := n + min(size/3, reserveBytes) - free
	if disk.Ffree < min(disk.Files/3, reserveInodes) {
		return max(short, 1), nil
	}
	return short, nil
}

// evict frees at least need bytes, least recently used first, or else frees nothing.
func (s *Store) evict(need int64) bool {
	s.mu.Lock()
	idle := slices.DeleteFunc(slices.Collect(maps.Values(s.layers)), func(l *layer) bool { return l.users > 0 })
	slices.SortFunc(idle, func(a, b *layer) int { return a.used.Compare(b.used) })
	dirs := s.takeOut(idle, need)
	s.mu.Unlock()
	s.discard(dirs)
	return len(dirs) > 0
}

// takeOut moves to tmp the first of the layers that no shim has locked and that add up to need. It needs s.mu.
func (s *Store) takeOut(layers []*layer, need int64) (dirs []string) {
	var chosen []*layer
	for _, l := range layers {
		// It can be let go at once: a shim locks a layer only while there is a lease on it.
		if !locked(s.layerPath(l.key)) {
			chosen = append(chosen, l)
			need -= l.size
			if need <= 0 {
				break
			}
		}
	}
	if need > 0 {
		return nil
	}
	for _, l := range chosen {
		dir := s.path("tmp", l.key)
		err := os.Rename(s.path("layers", l.key), dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.log.Warn("cannot evict a layer", "error", err)
			continue
		}
		delete(s.layers, l.key)
		s.size -= l.size
		dirs = append(dirs, dir)
	}
	return dirs
}

// locked reports whether a process may have a flock on the directory.
func locked(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer dir.Close()
	return unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil || unix.Flock(int(dir.Fd()), unix.LOCK_UN) != nil
}

// discard removes layers that were taken out, once no crash can bring half of one back.
func (s *Store) discard(dirs []string) {
	if len(dirs) == 0 {
		return
	}
	if err := syncDir(s.path("layers")); err != nil {
		s.log.Warn("cannot evict a layer", "error", err)
		return
	}
	for _, dir := range dirs {
		s.remove(dir)
	}
	s.log.Info("evicted from the image cache", "layers", len(dirs))
}
