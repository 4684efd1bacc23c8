package client

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect"
)

// archive is the tar archive that the server sends for a path. Nothing in it is trusted.
type archive struct {
	name     string          // the path's last step, with which each entry must begin, or "" for the whole directory
	contents bool            // whether the directory's contents were asked for, as by "dir/."
	array    bool            // whether each entry begins with a member's index, before name
	leftOut  map[string]bool // the indexes of the members to pass over

	body   io.ReadCloser
	raw    *bufio.Reader // the bytes beneath reader
	reader *tar.Reader
	count  meter
	buffer []byte
}

// entry is a header of an archive, with its name taken apart.
type entry struct {
	*tar.Header
	member string
	below  string // the local path beneath the path that was asked for, or "" for that path itself
	sameAs string // for a hard link, the below of the file's first name
}

func (a *archive) open(body io.ReadCloser, count meter) {
	a.body = body
	a.count = count
	a.buffer = make([]byte, 128<<10)
	a.raw = bufio.NewReaderSize(strictBody{body}, 64<<10)
	a.reader = tar.NewReader(a.raw)
}

// strictBody reports a body that stops before the archive's end marker as an error. Package tar alone would accept one
// that stops between two entries.
type strictBody struct{ io.Reader }

func (u strictBody) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err == nil || n > 0 { // the next read will meet the error again
		return n, nil
	}
	_, lost := errors.AsType[*connect.Error](err)
	if lost || errors.Is(err, io.EOF) {
		err = connect.NewError(connect.CodeUnavailable, errors.New("the transfer was cut short: the connection broke, or a file shrank or could not be read; try again, when the job has ended"))
	}
	return 0, err
}

// each calls take for every entry. It fails at the first entry that was not asked for.
func (a *archive) each(take func(entry) error) error {
	for {
		header, err := a.reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		e, ok := a.parse(header)
		if !ok {
			return unexpectedEntry(header)
		}
		if a.leftOut[e.member] {
			continue
		}
		if err := take(e); err != nil {
			return err
		}
	}
}

func unexpectedEntry(header *tar.Header) error {
	return connect.NewError(connect.CodeDataLoss, fmt.Errorf("the server sent %.200q, which was not asked for or cannot be a file here", header.Name))
}

// parse takes a header's names apart, and reports whether the entry is safe to write.
func (a *archive) parse(header *tar.Header) (e entry, ok bool) {
	e.Header = header
	e.member, e.below, ok = a.split(header.Name)
	if !ok {
		return e, false
	}
	switch header.Typeflag {
	case tar.TypeReg, tar.TypeDir:
		return e, true
	case tar.TypeSymlink:
		return e, e.below != ""
	case tar.TypeLink:
		member, first, ok := a.split(header.Linkname)
		e.sameAs = first
		return e, ok && member == e.member && e.below != "" && first != "" && first != e.below
	}
	return e, false
}

// split takes a name in the archive apart, unless it is not one that was asked for.
func (a *archive) split(name string) (member, below string, ok bool) {
	steps := strings.Split(strings.TrimSuffix(name, "/"), "/")
	if slices.ContainsFunc(steps, isUnsafeStep) {
		return "", "", false
	}
	if a.array {
		if _, err := strconv.ParseInt(steps[0], 10, 64); err != nil {
			return "", "", false
		}
		member = steps[0]
		steps = steps[1:]
	}
	if a.name != "" {
		if len(steps) == 0 || steps[0] != a.name {
			return "", "", false
		}
		steps = steps[1:]
	}
	return member, filepath.Join(steps...), true
}

// isUnsafeStep reports whether a step of a path is more or less than one plain name, on this system.
func isUnsafeStep(step string) bool {
	return step == "." || !filepath.IsLocal(step) || filepath.Base(step) != step
}

// copy writes the content of the current entry.
func (a *archive) copy(w io.Writer) error {
	_, err := io.CopyBuffer(io.MultiWriter(w, &a.count), a.reader, a.buffer)
	return err
}

// save writes the current entry to a new file, and keeps its holes.
func (a *archive) save(file *os.File, e entry) error {
	sparseMap := e.PAXRecords["GNU.sparse.map"]
	if sparseMap == "" {
		return a.copy(file)
	}
	// Package tar has checked the map, but would produce each hole as zeros. So the data is read past it.
	const blockSize = 512
	var stored int64
	for pair := range slices.Chunk(strings.Split(sparseMap, ","), 2) {
		offset, _ := strconv.ParseInt(pair[0], 10, 64)
		length, _ := strconv.ParseInt(pair[len(pair)-1], 10, 64)
		to := io.MultiWriter(io.NewOffsetWriter(file, offset), &a.count)
		if _, err := io.CopyBuffer(to, io.LimitReader(a.raw, length), a.buffer); err != nil {
			return err
		}
		stored += length
	}
	if _, err := a.raw.Discard(int(-stored & (blockSize - 1))); err != nil {
		return err
	}
	a.reader = tar.NewReader(a.raw)
	return file.Truncate(e.Size)
}
