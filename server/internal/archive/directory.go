package archive

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/jobd/jobd/server/internal/files"
)

// directory is a [bucket] with one file for each object.
type directory struct {
	root string
}

func openDirectory(dir string) (*Archive, error) {
	root := filepath.Join(dir, versionPrefix)
	if err := os.MkdirAll(root, 0o700); err != nil {
		return nil, err
	}
	return newArchive(directory{root}, filepath.Clean(dir)), nil
}

func (d directory) path(key string) string { return filepath.Join(d.root, key) }

// put writes a temporary file beside the object's, and renames it once it is on disk.
func (d directory) put(ctx context.Context, key string, body io.Reader) error {
	target := d.path(key)
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(target), filepath.Base(target)+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()

	if _, err := io.Copy(file, body); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close(), ctx.Err()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), target); err != nil {
		return err
	}
	return d.syncParents(key)
}

// syncParents syncs each directory above an object, since put may have made any of them.
func (d directory) syncParents(key string) error {
	for key != "." {
		key = path.Dir(key)
		if err := files.Sync(d.path(key)); err != nil {
			return err
		}
	}
	return nil
}

func (d directory) get(_ context.Context, key string) (io.ReadCloser, error) {
	file, err := os.Open(d.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrMissing
	}
	return file, err
}

func (d directory) stat(_ context.Context, key string) error {
	_, err := os.Stat(d.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMissing
	}
	return err
}

func (d directory) list(_ context.Context, prefix string, visit func(Object) bool) error {
	return fs.WalkDir(os.DirFS(d.root), path.Clean(prefix), func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return ignoreMissing(err) // another node may be deleting it
		}
		info, err := entry.Info()
		if err != nil {
			return ignoreMissing(err)
		}
		if !visit(Object{Key: key, Size: info.Size(), ModTime: info.ModTime()}) {
			return fs.SkipAll
		}
		return nil
	})
}

func (d directory) delete(_ context.Context, key string) error {
	return ignoreMissing(os.Remove(d.path(key)))
}

func (d directory) deleteAll(_ context.Context, prefix string) error {
	return os.RemoveAll(d.path(prefix))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
