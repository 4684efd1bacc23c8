package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
)

// PutTar adds all of an archive to an upload, or none of it.
func (s *Uploads) PutTar(to Target, body io.Reader) error {
	return s.put(to, func(u *unpacker) error { return u.addAll(body) })
}

// addAll unpacks each entry of a tar archive.
func (u *unpacker) addAll(body io.Reader) error {
	archive := NewTarReader(&strictBody{body})
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.CopyN(io.Discard, body, 1<<20) // read the padding too, so that the sender is not cut off
			return unreadable(err)
		}
		if err != nil {
			return unreadable(err)
		}
		if err := u.add(entry, archive); err != nil {
			return err
		}
	}
}

// strictBody reports an archive that stops before its end marker as an error. Package tar alone would accept one
// that stops between two entries.
type strictBody struct{ io.Reader }

func (u *strictBody) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if errors.Is(err, io.EOF) && n > 0 {
		return n, nil
	}
	if errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

// File describes one file that is sent without an archive.
type File struct {
	Name       string
	Executable bool
	// Size is -1 if it is not known.
	Size int64
	// Modified is the time of the upload, if it is zero.
	Modified time.Time
}

// PutFile adds one file to an upload.
func (s *Uploads) PutFile(to Target, file File, body io.Reader) error {
	return s.put(to, func(u *unpacker) error { return u.addOne(file, body) })
}

// addOne unpacks a body that is one file.
func (u *unpacker) addOne(file File, body io.Reader) error {
	header := tar.Header{Typeflag: tar.TypeReg, Name: file.Name, Mode: 0o644, Size: file.Size, ModTime: file.Modified}
	if file.Executable {
		header.Mode = 0o755
	}
	if file.Modified.IsZero() {
		header.ModTime = time.Now()
	}
	if file.Name == "" || strings.HasSuffix(file.Name, "/") {
		return badEntry(file.Name, "names no file; give one, or send a tar archive with no path in the URL")
	}
	return u.add(&TarEntry{Header: header}, body)
}

// unreadable explains a failure to read a body. The body's end is no failure.
func unreadable(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong):
		return fmt.Errorf("%w: the body is not a tar archive, or is a compressed one; to send one file, add its name to the URL", ErrInvalid)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: the body stalled, so nothing of it was kept", ErrInvalid)
	default:
		return fmt.Errorf("%w: the body ended early, or should be a tar archive and is not, so nothing of it was kept", ErrInvalid)
	}
}
