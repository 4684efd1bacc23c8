package remote

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Sink takes the files that come back. It trusts neither their names nor their sizes.
type Sink struct {
	// RemoteDirs has the paths by which the job knew its directory. A link to a place beneath one of them
	// becomes the link that a job on this machine would have made.
	RemoteDirs []string

	root           *os.Root
	owner          *sandbox.Account
	limit          int64
	bytes, entries int64
}

// OpenSink empties the job's directory.
func OpenSink(job control.RemoteJob) (*Sink, error) {
	root, err := os.OpenRoot(job.Dir)
	if err != nil {
		return nil, err
	}
	s := &Sink{root: root, owner: job.Owner, limit: job.MaxFetchBytes}
	if err := s.Reset(); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return s, nil
}

// Reset removes all that was put, for a transfer that starts over.
func (s *Sink) Reset() error {
	entries, err := fs.ReadDir(s.root.FS(), ".")
	for _, entry := range entries {
		err = cmp.Or(err, s.root.RemoveAll(entry.Name()))
	}
	s.bytes = 0
	s.entries = 0
	return err
}

// Put makes an entry, whose path is within the job's directory and whose parent has been put. It ignores
// the entry's size, and other kinds. After an error nothing of the entry is left, so it may be put again.
func (s *Sink) Put(e Entry, content io.Reader) error {
	if s.entries >= maxEntries {
		return fmt.Errorf("there are more than the limit of %d", maxEntries)
	}
	if len(e.Path) > maxPath {
		return fmt.Errorf("the path %.100q... is longer than the limit of %d bytes", e.Path, maxPath)
	}
	parent, err := s.root.Stat(path.Dir(e.Path))
	if err != nil {
		return err
	}
	s.entries++
	made, err := s.make(e, content)
	if err != nil || !made {
		return err
	}
	if s.owner != nil {
		if err := s.root.Lchown(e.Path, s.owner.UID, s.owner.GID); err != nil {
			return err
		}
	}
	if e.Mode.Type() != fs.ModeSymlink && e.SameAs == "" {
		if err := s.SetTime(e.Path, e.ModTime); err != nil {
			return err
		}
	}
	return s.SetTime(path.Dir(e.Path), parent.ModTime())
}

// SetTime sets the modification time of a file or directory that has been put.
func (s *Sink) SetTime(name string, modified time.Time) error {
	return s.root.Chtimes(name, time.Time{}, modified)
}

// make creates a fetched entry, and reports whether that is of a kind that is kept.
func (s *Sink) make(e Entry, content io.Reader) (made bool, err error) {
	switch {
	case e.SameAs != "":
		err := s.root.Link(e.SameAs, e.Path)
		if errors.Is(err, fs.ErrNotExist) { // the first is of a kind that is not fetched
			return false, nil
		}
		return true, err
	case e.Mode.IsDir():
		return true, s.root.Mkdir(e.Path, e.Mode.Perm()|0o700)
	case e.Mode.Type() == fs.ModeSymlink:
		return true, s.root.Symlink(s.localTarget(e.Target), e.Path)
	case e.Mode.IsRegular():
		return true, s.write(e, content)
	}
	return false, nil
}

func (s *Sink) localTarget(target string) string {
	for _, dir := range s.RemoteDirs {
		if strings.HasPrefix(target+"/", dir+"/") {
			return sandbox.JobDir + target[len(dir):]
		}
	}
	return target
}

// write creates a fetched file. If that fails, it leaves no part of it.
func (s *Sink) write(e Entry, content io.Reader) error {
	file, err := s.root.OpenFile(e.Path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, e.Mode.Perm())
	if err != nil {
		return err
	}
	before := s.bytes
	w := &fileWriter{sink: s, file: file}
	_, err = io.Copy(w, content)
	if err == nil {
		err = file.Truncate(w.size) // it may end in a hole
	}
	err = cmp.Or(err, file.Close())
	if err != nil {
		s.bytes = before
		return errors.Join(err, s.root.Remove(e.Path))
	}
	return nil
}

// fileWriter counts a file toward the limit. No remote runtime says where a file's holes are, so each page of zeros becomes one.
type fileWriter struct {
	sink *Sink
	file *os.File
	size int64
}

const pageSize = 4096

var zeroPage [pageSize]byte

func (w *fileWriter) Write(data []byte) (int, error) {
	w.sink.bytes += int64(len(data))
	if w.sink.bytes > w.sink.limit {
		return 0, fmt.Errorf("they are larger than the limit of %s, which is its pool's max_fetch", units.BytesSize(float64(w.sink.limit)))
	}
	for rest := data; len(rest) > 0; {
		page := rest[:min(len(rest), pageSize-int(w.size%pageSize))]
		if !bytes.Equal(page, zeroPage[:len(page)]) {
			if _, err := w.file.WriteAt(page, w.size); err != nil {
				return 0, err
			}
		}
		w.size += int64(len(page))
		rest = rest[len(page):]
	}
	return len(data), nil
}

// Close releases the directory.
func (s *Sink) Close() error { return s.root.Close() }
