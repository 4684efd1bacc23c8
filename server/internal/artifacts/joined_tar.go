package artifacts

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/jobd/jobd/server/internal/files"
)

// errOnlyHeaders ends the copying for a reader who has asked with HEAD.
var errOnlyHeaders = errors.New("only the headers are wanted")

// joinedTar is a tar archive that is made of several others.
type joinedTar struct {
	// writer is nil until the first entry, so that an error before that can still be an answer.
	writer *files.TarWriter
	begin  func(size int64) io.Writer
	// torn is set while one of the archives has been added only in part.
	torn bool
}

// addArchive copies all the entries of an archive, beneath a prefix. If the archive is of a whole directory, and so has
// no entry for that itself, the prefix gets one.
func (t *joinedTar) addArchive(r io.Reader, prefix string, isWhole bool) error {
	in := files.NewTarReader(r)
	entry, err := in.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if prefix != "" && isWhole {
		top := tar.Header{Typeflag: tar.TypeDir, Name: prefix + "/", Mode: 0o755, ModTime: time.Now()}
		if err := t.add(&files.TarEntry{Header: top}, nil); err != nil {
			return err
		}
	}
	for err == nil {
		moveBeneath(prefix, entry)
		if err := t.add(entry, in); err != nil {
			return err
		}
		entry, err = in.Next()
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	// A stream that is cut between two entries looks like a whole archive, until its error is read.
	if _, err := io.Copy(io.Discard, r); err != nil {
		return err
	}
	t.torn = false
	return nil
}

func moveBeneath(prefix string, entry *files.TarEntry) {
	if prefix == "" {
		return
	}
	entry.Name = prefix + "/" + entry.Name
	if entry.Typeflag == tar.TypeLink {
		entry.Linkname = prefix + "/" + entry.Linkname
	}
}

func (t *joinedTar) add(entry *files.TarEntry, data io.Reader) error {
	t.torn = true
	if t.writer == nil {
		w := t.begin(0)
		if w == nil {
			return errOnlyHeaders
		}
		t.writer = files.NewTarWriter(w)
	}
	return t.writer.Add(entry, data)
}

// pipe has read take what write gives. It returns the error of the one that failed first.
func pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written := make(chan error)
	go func() {
		err := write(w)
		w.CloseWithError(err)
		written <- err
	}()
	err := read(r)
	r.CloseWithError(err)
	return cmp.Or(<-written, err)
}
