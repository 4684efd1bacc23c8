package flow

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jobd/jobd/client"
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

// readDigests remembers the digest of each regular file, by its absolute path.
type readDigests map[string]string

// treeDigest gathers a line for each file that a step reads.
type treeDigest struct {
	files   readDigests
	leftOut []string
	lines   []string
}

func (t *treeDigest) add(path string, info fs.FileInfo) (err error) {
	switch {
	case isWithinAny(path, t.leftOut):
		return fs.SkipDir
	case !info.Mode().IsRegular():
		return nil
	case t.files[path] == "":
		t.files[path], err = client.DigestInput(path)
	}
	t.lines = append(t.lines, fmt.Sprintf("%q %s", path, t.files[path]))
	return err
}

// staleness says why the files that a step reads from earlier steps, or that it writes, no longer fit a job that started at
// a time. It returns "" if they do.
func staleness(s *Step, started time.Time) string {
	for _, path := range slices.Concat(s.writes, s.made) {
		if _, err := os.Stat(path); err != nil {
			return path + " is missing"
		}
	}
	ownOutputs := cleanAll(s.writes)
	for _, path := range s.made {
		err := walkFollowing(path, func(found string, info fs.FileInfo) error {
			switch {
			case isWithinAny(found, ownOutputs):
				return fs.SkipDir
			case changeTime(info).After(started):
				return fmt.Errorf("%s has changed since", found)
			}
			return nil
		})
		if err != nil {
			return err.Error()
		}
	}
	return ""
}
