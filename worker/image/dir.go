package image

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/sys/unix"
)

const formatVersion = "1"

// cacheDir is the store's directory, which it holds an exclusive flock on. The package comment shows its layout.
type cacheDir struct {
	root string
	lock *os.File
	log  *slog.Logger
}

// openCacheDir makes the directory if need be, and locks it.
func openCacheDir(path string, log *slog.Logger) (*cacheDir, error) {
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(root)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		return nil, fmt.Errorf("%s is in use by another process: %w", root, err)
	}
	return &cacheDir{root: root, lock: lock, log: log}, nil
}

// prepare checks the directory's format, and removes what a crash left in it.
func (d *cacheDir) prepare() error {
	if err := errors.Join(d.lock.Chmod(0o700), d.checkVersion()); err != nil {
		return err
	}
	d.remove(d.path("tmp"))
	for _, name := range []string{"layers", "names", "pins", "tmp"} {
		if err := os.MkdirAll(d.path(name), 0o700); err != nil {
			return err
		}
	}
	return nil
}

func (d *cacheDir) close() error {
	// A child that is between fork and exec shares the lock, so closing the file would not release it.
	return errors.Join(unix.Flock(int(d.lock.Fd()), unix.LOCK_UN), d.lock.Close())
}

func (d *cacheDir) checkVersion() error {
	data, err := os.ReadFile(d.path("version"))
	if errors.Is(err, fs.ErrNotExist) {
		return atomicwriter.WriteFile(d.path("version"), []byte(formatVersion+"\n"), 0o600)
	}
	found := strings.TrimSpace(string(data))
	if err == nil && found != formatVersion {
		return fmt.Errorf("%s has the format %.20q, and this version reads only %s: upgrade, or remove it while no job runs", d.root, found, formatVersion)
	}
	return err
}

func (d *cacheDir) path(parts ...string) string { return d.root + "/" + filepath.Join(parts...) }

func (d *cacheDir) layerPath(key string) string { return d.path("layers", key, "fs") }

func (d *cacheDir) namePath(name string) string { return d.path("names", hashText(name)) }

func (d *cacheDir) pinPath(holder string) string { return d.path("pins", hashText(holder)) }

// diskShortage is how much must be freed before n bytes are written.
func (d *cacheDir) diskShortage(n int64) (int64, error) {
	var disk unix.Statfs_t
	err := unix.Fstatfs(int(d.lock.Fd()), &disk)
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

func (d *cacheDir) remove(path string) {
	if err := os.RemoveAll(path); err != nil {
		d.log.Warn("cannot clean the image cache", "error", err)
	}
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
