package flow

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// hostFiles judges the files that steps read and write in place, rather than as copies in $JOB_DIR.
//
// Those are judged by their times, and not by their content. A step reads them when it runs, which may be long after the
// submit, so content that is the same before and after may not be what the step saw. All paths are absolute and clean.
type hostFiles struct {
	// writers has the steps that list each path in their writes.
	writers map[string][]*Step
	// written is those paths, in order.
	written []string
}

func newHostFiles(steps map[string]*Step) hostFiles {
	h := hostFiles{writers: map[string][]*Step{}}
	for _, s := range steps {
		for _, path := range s.writes {
			h.writers[path] = append(h.writers[path], s)
		}
	}
	h.written = slices.Sorted(maps.Keys(h.writers))
	return h
}

// writtenBeneath returns the paths within a directory that any step writes.
func (h hostFiles) writtenBeneath(dir string) []string {
	first, _ := slices.BinarySearch(h.written, beneath(dir))
	last := first
	for last < len(h.written) && strings.HasPrefix(h.written[last], beneath(dir)) {
		last++
	}
	return h.written[first:last]
}

// isWrittenBefore reports whether a path is in the writes of a step that another one waits for, directly or not.
func (h hostFiles) isWrittenBefore(path string, s *Step) bool {
	return slices.ContainsFunc(h.writers[path], s.comesAfter)
}

// digestReads covers the names, sizes and times of the files that a step reads. It leaves out those that an earlier step
// writes: if one of them changes, that step runs, and so this one does. Within a directory it also leaves out the step's own.
func (h hostFiles) digestReads(s *Step) (string, error) {
	var lines []string
	for _, read := range s.reads {
		isWrittenBefore := func(path string) bool { return h.isWrittenBefore(path, s) }
		if slices.ContainsFunc(slices.Collect(andParents(read)), isWrittenBefore) {
			continue
		}
		_, err := os.Stat(read)
		if errors.Is(err, fs.ErrNotExist) && !slices.ContainsFunc(h.writtenBeneath(read), isWrittenBefore) {
			return "", missingRead(read)
		}
		err = walkFollowing(read, func(path string, info fs.FileInfo) error {
			isOwnOutput := path != read && slices.Contains(h.writers[path], s)
			if isOwnOutput || isWrittenBefore(path) {
				return fs.SkipDir
			}
			lines = appendStamp(lines, path, info)
			return nil
		})
		if err != nil {
			return "", err
		}
	}
	return digestOf(lines), nil
}

func missingRead(path string) error {
	if strings.ContainsAny(path, "*?[") {
		return fmt.Errorf("it reads %s, which does not exist; a path is no pattern, so list the files or their directory", path)
	}
	return fmt.Errorf("it reads %s, which does not exist, and which is in the writes of no step before it", path)
}

// appendStamp adds a line that differs once a regular file has been written to, touched or replaced.
func appendStamp(lines []string, path string, info fs.FileInfo) []string {
	if !info.Mode().IsRegular() {
		return lines
	}
	return append(lines, fmt.Sprintf("%q %d %d", path, info.Size(), changeTime(info).UnixNano()))
}

// spoiledWrite says which of the files that a step writes is no longer as its job left it, or returns "" if all are.
// Within a directory it passes over what other steps write.
func (h hostFiles) spoiledWrite(s *Step, ended time.Time) string {
	for _, written := range s.writes {
		if _, err := os.Stat(written); err != nil {
			return written + " is missing"
		}
		err := walkFollowing(written, func(path string, info fs.FileInfo) error {
			switch {
			case path != written && len(h.writers[path]) > 0:
				return fs.SkipDir
			case changeTime(info).After(ended) && len(h.writtenBeneath(path)) == 0:
				return fmt.Errorf("%s has changed since it ran", path)
			}
			return nil
		})
		if err != nil {
			return err.Error()
		}
	}
	return ""
}
