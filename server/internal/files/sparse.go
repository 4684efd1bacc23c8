package files

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// maxExtents keeps a sparse map within the 1 MiB that package tar accepts for an extended header.
	maxExtents = 24_000
	// pageSize is the smallest hole that is made.
	pageSize = 4096
)

// extent is a part of a file that holds data.
type extent struct{ offset, length int64 }

func (e extent) end() int64 { return e.offset + e.length }

func totalLength(extents []extent) (total int64) {
	for _, part := range extents {
		total += part.length
	}
	return total
}

// mayHaveHoles reports whether a regular file takes less of the disk than its size.
func mayHaveHoles(info fs.FileInfo) bool {
	return info.Sys().(*syscall.Stat_t).Blocks < info.Size()/512
}

// findExtents returns the parts of a file that hold data, or nil if it has no holes. The last part ends where the
// file does, and so may be empty. A file with too many parts has its smallest holes counted as data.
func findExtents(file *os.File, info fs.FileInfo) ([]extent, error) {
	if !mayHaveHoles(info) {
		return nil, nil
	}
	size := info.Size()
	var extents []extent
	var smallestHole int64
	for offset := int64(0); offset < size; {
		part, err := nextExtent(file, offset, size)
		if err != nil {
			return nil, err
		}
		extents = append(extents, part)
		for len(extents) >= maxExtents {
			smallestHole = max(2*smallestHole, pageSize)
			extents = joinExtents(extents, smallestHole)
		}
		offset = part.end()
	}
	if last := extents[len(extents)-1]; last.end() < size {
		extents = append(extents, extent{size, 0})
	}
	if totalLength(extents) == size { // the file system compresses, or does not tell of holes
		return nil, nil
	}
	return extents, nil
}

// nextExtent returns the first data from an offset on, or an empty extent at the file's end.
func nextExtent(file *os.File, from, size int64) (extent, error) {
	start, err := file.Seek(from, unix.SEEK_DATA)
	noMoreData := errors.Is(err, unix.ENXIO) || (err == nil && start >= size)
	if noMoreData {
		return extent{size, 0}, nil
	}
	if err != nil {
		return extent{}, err
	}
	end, err := file.Seek(start, unix.SEEK_HOLE)
	if err != nil {
		return extent{}, err
	}
	if end <= start { // a running job has just punched this data out
		end = start + pageSize
	}
	return extent{start, min(end, size) - start}, nil
}

// joinExtents fills the holes that are no larger than a size.
func joinExtents(extents []extent, hole int64) []extent {
	joined := extents[:1]
	for _, part := range extents[1:] {
		last := &joined[len(joined)-1]
		if part.offset-last.end() <= hole {
			last.length = part.end() - last.offset
		} else {
			joined = append(joined, part)
		}
	}
	return joined
}

// readExtents returns a reader of a file's extents, one after another.
func readExtents(file *os.File, extents []extent) io.Reader {
	parts := make([]io.Reader, len(extents))
	for i, part := range extents {
		parts[i] = io.NewSectionReader(file, part.offset, part.length)
	}
	return io.MultiReader(parts...)
}

var zeroPage [pageSize]byte

// writeSparse writes to a new file at an offset, and leaves a hole for each page of zeros. The caller sets the file's size.
func writeSparse(file *os.File, data []byte, offset int64) error {
	unwritten := 0 // where the data since the last hole begins
	for start := 0; start < len(data); {
		end := min(len(data), start+pageSize-int((offset+int64(start))%pageSize))
		if bytes.Equal(data[start:end], zeroPage[:end-start]) {
			if _, err := file.WriteAt(data[unwritten:start], offset+int64(unwritten)); err != nil {
				return err
			}
			unwritten = end
		}
		start = end
	}
	_, err := file.WriteAt(data[unwritten:], offset+int64(unwritten))
	return err
}

// copyContent fills a new file with another's data and holes. It shares their blocks, where the file system can.
func copyContent(to, from *os.File) error {
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if !mayHaveHoles(info) {
		_, err := io.Copy(to, from)
		return err
	}
	for offset := int64(0); offset < info.Size(); {
		part, err := nextExtent(from, offset, info.Size())
		if err != nil {
			return err
		}
		if err := copyExtent(to, from, part); err != nil {
			return err
		}
		offset = part.end()
	}
	return to.Truncate(info.Size())
}

func copyExtent(to, from *os.File, part extent) error {
	for _, file := range []*os.File{to, from} {
		if _, err := file.Seek(part.offset, io.SeekStart); err != nil {
			return err
		}
	}
	_, err := io.CopyN(to, from, part.length)
	return err
}
