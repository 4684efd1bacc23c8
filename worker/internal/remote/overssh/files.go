package overssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/pkg/sftp"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/remote"
)

// send copies the job's files. When the link breaks, only the file in hand starts over.
func (s *session) send(ctx context.Context) error {
	var times []string // commands
	err := s.Walk(func(e remote.Entry, content io.ReadSeeker) error {
		if err := s.do(ctx, func(c *conn) error { return s.put(c, e, content) }); err != nil {
			return fmt.Errorf("%.200q: %w", e.Path, err)
		}
		if needsTouch(e) {
			times = append(times, touchCommand(e))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.setTimes(ctx, times)
}

// put makes one entry there. It is safe to repeat.
func (s *session) put(c *conn, e remote.Entry, content io.ReadSeeker) error {
	to := s.path(e.Path)
	switch e.Mode.Type() {
	case fs.ModeDir:
		return c.MkdirAll(to)
	case fs.ModeSymlink:
		err := c.Symlink(e.Target, to)
		if err != nil {
			if made, _ := c.ReadLink(to); made == e.Target { // by an earlier try
				return nil
			}
		}
		return err
	}
	if e.SameAs != "" && c.Link(s.path(e.SameAs), to) == nil { // a server that cannot link gets a copy
		return nil
	}
	err := c.writeContent(to, e, content)
	if err != nil {
		return err
	}
	if err := c.Chtimes(to, e.ModTime, e.ModTime); err != nil {
		return err
	}
	return c.Chmod(to, e.Mode|0o600)
}

// writeContent leaves out the file's holes.
func (c *conn) writeContent(to string, e remote.Entry, content io.ReadSeeker) error {
	if !e.Sparse {
		if _, err := content.Seek(0, io.SeekStart); err != nil {
			return err
		}
		return c.writeFile(to, content)
	}
	file, err := c.Create(to)
	if err != nil {
		return err
	}
	err = writeExtents(file, content)
	if err == nil {
		err = file.Truncate(e.Size)
	}
	return cmp.Or(err, file.Close())
}

// writeExtents copies only the parts of a file that hold data, so that its holes stay holes.
func writeExtents(to *sftp.File, from io.ReadSeeker) error {
	for end := int64(0); ; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // only a hole is left
			return nil
		}
		if err != nil {
			return err
		}
		end, err = from.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		for _, file := range []io.Seeker{from, to} {
			if _, err := file.Seek(start, io.SeekStart); err != nil {
				return err
			}
		}
		if _, err := to.ReadFromWithConcurrency(io.LimitReader(from, end-start), 0); err != nil {
			return err
		}
	}
}

func (s *session) Fetch(ctx context.Context, sink *remote.Sink) error {
	var found details
	err := s.do(ctx, func(c *conn) error {
		physical, err := c.RealPath(s.path(remote.JobDir))
		if err != nil {
			return err
		}
		sink.RemoteDirs = []string{s.path(remote.JobDir), physical}
		found, err = c.listDetails(s.path(remote.JobDir))
		return err
	})
	if err != nil {
		return fmt.Errorf(`"$JOB_DIR": %w`, err)
	}
	return s.fetchDir(ctx, sink, found, "")
}

// fetchDir fetches a directory of the job's, with all that is beneath it.
func (s *session) fetchDir(ctx context.Context, sink *remote.Sink, found details, dir string) error {
	var entries []fs.FileInfo
	from := path.Join(s.path(remote.JobDir), dir)
	if err := s.do(ctx, func(c *conn) (err error) {
		entries, err = c.ReadDir(from)
		return err
	}); err != nil {
		return fmt.Errorf("%.200q: %w", path.Join("$JOB_DIR", dir), err)
	}
	for _, info := range entries {
		if strings.Contains(info.Name(), "/") {
			return fmt.Errorf("the server listed the name %.200q", info.Name())
		}
		e := remote.Entry{Path: path.Join(dir, info.Name()), Mode: info.Mode(), ModTime: info.ModTime()}
		found.complete(&e)
		err := s.do(ctx, func(c *conn) error { return c.get(path.Join(from, info.Name()), e, sink) })
		if err != nil {
			return fmt.Errorf("%.200q: %w", e.Path, err)
		}
		if !info.IsDir() {
			continue
		}
		if err := s.fetchDir(ctx, sink, found, e.Path); err != nil {
			return err
		}
	}
	return nil
}

// get fetches one entry into a sink.
func (c *conn) get(from string, e remote.Entry, sink *remote.Sink) (err error) {
	if e.Mode.Type() == fs.ModeSymlink {
		e.Target, err = c.ReadLink(from)
		if err != nil {
			return err
		}
	} else if e.Mode.IsRegular() && e.SameAs == "" {
		if e.Mode&0o400 == 0 { // its owner can lift that
			_ = c.Chmod(from, e.Mode|0o400)
		}
		file, err := c.Open(from)
		if err != nil {
			return err
		}
		return sink.Put(e, closing{file})
	}
	return sink.Put(e, nil)
}

// closing closes a file as part of the copy, since a lost connection can look like its end.
type closing struct{ *sftp.File }

func (c closing) WriteTo(w io.Writer) (int64, error) {
	n, err := c.File.WriteTo(w)
	return n, cmp.Or(err, c.Close())
}
