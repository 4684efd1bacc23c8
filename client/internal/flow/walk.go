package flow

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// visitor is called with a file or a directory. It may return [fs.SkipDir].
type visitor func(path string, info fs.FileInfo) error

// walkFollowing visits a path and all beneath it. It follows links, as a step that reads them would, and passes over
// whatever does not exist.
func walkFollowing(path string, visit visitor) error { return walkBelow(path, nil, visit) }

func walkBelow(path string, above []fs.FileInfo, visit visitor) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	leadsBack := slices.ContainsFunc(above, func(dir fs.FileInfo) bool { return os.SameFile(dir, info) })
	if leadsBack {
		return nil
	}
	err = visit(path, info)
	if errors.Is(err, fs.SkipDir) {
		return nil
	}
	if err != nil || !info.IsDir() {
		return err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := walkBelow(filepath.Join(path, entry.Name()), append(above, info), visit); err != nil {
			return err
		}
	}
	return nil
}

// beneath returns what begins the path of everything in a directory.
func beneath(dir string) string {
	return strings.TrimSuffix(dir, string(filepath.Separator)) + string(filepath.Separator)
}

// andParents yields a clean path, and then each directory above it.
func andParents(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(path) && filepath.Dir(path) != path {
			path = filepath.Dir(path)
		}
	}
}
