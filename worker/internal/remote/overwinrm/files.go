package overwinrm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobd/jobd/worker/internal/remote"
)

// .NET counts time in ticks of 100 ns, which is also what NTFS keeps. ticksEpoch is the seconds from its year 1 to 1970.
const (
	ticksPerSecond = 10_000_000
	ticksEpoch     = 62_135_596_800
)

func ticksOf(t time.Time) int64 {
	return (t.Unix()+ticksEpoch)*ticksPerSecond + int64(t.Nanosecond()/100)
}

func (s *session) sendFiles(ctx context.Context) error {
	buffer := make([]byte, piece)
	return s.Walk(func(e remote.Entry, content io.ReadSeeker) error {
		err := checkEntry(e) // an input may have changed since it was checked
		if err == nil && e.Mode.IsDir() {
			_, err = s.call(ctx, 0, "mkdir", e.Path)
		} else if err == nil {
			err = s.put(ctx, e, content, buffer)
		}
		if err != nil {
			return fmt.Errorf("%.200q: %w", e.Path, err)
		}
		return nil
	})
}

func (s *session) put(ctx context.Context, e remote.Entry, content io.Reader, buffer []byte) error {
	for first := true; ; first = false {
		n, err := io.ReadFull(content, buffer)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		_, err = s.call(ctx, 0, "put", e.Path, first, ticksOf(e.ModTime), string(buffer[:n]))
		if err != nil || n < len(buffer) {
			return err
		}
	}
}

func (s *session) Fetch(ctx context.Context, sink *remote.Sink) error {
	pending := []string{""}
	for len(pending) > 0 {
		inner, err := s.fetchDir(ctx, sink, pending[0])
		if err != nil {
			return err
		}
		pending = append(pending[1:], inner...)
	}
	return nil
}

// fetchDir fetches the entries of one directory, and returns those that are directories. The agent lists them a page
// at a time, and an empty page is the last.
func (s *session) fetchDir(ctx context.Context, sink *remote.Sink, dir string) (inner []string, _ error) {
	for first := true; ; first = false {
		fields, err := s.call(ctx, 0, "list", path.Join(remote.JobDir, dir), first)
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", path.Join("$JOB_DIR", dir), err)
		}
		if len(fields) == 0 {
			return inner, nil
		}
		for listed := range slices.Chunk(fields, 3) {
			e, err := parseEntry(dir, listed)
			if err != nil {
				return nil, err
			}
			if err := sink.Put(e, s.reader(ctx, path.Join(remote.JobDir, e.Path))); err != nil {
				return nil, fmt.Errorf("%.200q: %w", e.Path, err)
			}
			if e.Mode.IsDir() {
				inner = append(inner, e.Path)
			}
		}
	}
}

// parseEntry takes a name, whether it is a directory's, and a time.
func parseEntry(dir string, fields []string) (remote.Entry, error) {
	if len(fields) != 3 {
		return remote.Entry{}, errMalformed
	}
	e := remote.Entry{Path: path.Join(dir, fields[0]), Mode: 0o644}
	err := checkName(fields[0])
	if err != nil { // to open it would reach another file, or a device
		return e, fmt.Errorf("%.200q: %w", strings.TrimPrefix(dir+"/"+fields[0], "/"), err)
	}
	if fields[1] == "True" {
		e.Mode = fs.ModeDir | 0o755
	}
	changed, err := strconv.ParseInt(fields[2], 10, 64)
	if err != nil {
		return e, errMalformed
	}
	e.ModTime = time.Unix(changed/ticksPerSecond-ticksEpoch, changed%ticksPerSecond*100)
	return e, nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }

// reader reads a file there, and asks for nothing until it is read.
func (a *agent) reader(ctx context.Context, name string) io.Reader {
	var held strings.Reader
	offset := 0
	more := true
	return readerFunc(func(into []byte) (int, error) {
		if held.Len() == 0 && more {
			reply, err := a.call(ctx, 1, "get", name, offset, piece)
			if err != nil {
				return 0, err
			}
			held.Reset(reply[0])
			offset += held.Len()
			more = held.Len() == piece
		}
		return held.Read(into)
	})
}
