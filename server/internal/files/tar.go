package files

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
)

// A file with holes travels in GNU tar's PAX sparse format 0.1: an extended header lists the file's extents,
// and the entry holds only their bytes. Package tar cannot write that format, and reads it only by
// producing every hole as zeros, so the types here do both.
const (
	sparseMapKey = "GNU.sparse.map"
	// holesKey marks a file that package client sends whole, and whose pages of zeros were holes.
	holesKey = "JOBD.holes"
	// sparseStandIn is the name under which a tar program that lacks the format extracts the bare extents.
	sparseStandIn = "GNUSparseFile.0/extents"

	blockSize = 512
	// maxOctal is the largest size that a ustar header can hold.
	maxOctal = 1<<33 - 1
)

// TarEntry is the header of one entry in an archive.
type TarEntry struct {
	tar.Header
	// extents has the parts of a sparse file that hold data. It is nil for any other entry.
	extents []extent
}

// dataSize is how many bytes follow the header.
func (e *TarEntry) dataSize() int64 {
	if e.extents == nil {
		return e.Size
	}
	return totalLength(e.extents)
}

// zerosAreHoles reports whether the entry is a sparse file whose holes are read as zeros.
func (e *TarEntry) zerosAreHoles() bool {
	records := e.PAXRecords
	return e.Typeflag == tar.TypeGNUSparse || records["GNU.sparse.major"] != "" || records[holesKey] != ""
}

func padding(size int64) int64 { return -size & (blockSize - 1) }

// TarWriter writes a PAX archive that keeps holes, and times to the nanosecond.
type TarWriter struct {
	raw     io.Writer
	archive *tar.Writer
	buffer  []byte
}

// NewTarWriter returns a writer that must be closed to end the archive.
func NewTarWriter(w io.Writer) *TarWriter {
	return &TarWriter{raw: w, archive: tar.NewWriter(w), buffer: make([]byte, 128<<10)}
}

// Add writes an entry. For a sparse file, data has only the extents. If data ends early, the error is [io.ErrUnexpectedEOF].
func (w *TarWriter) Add(entry *TarEntry, data io.Reader) error {
	if entry.extents != nil {
		return w.addSparse(entry, data)
	}
	header := &tar.Header{
		Typeflag: entry.Typeflag,
		Name:     entry.Name,
		Linkname: entry.Linkname,
		Mode:     entry.Mode,
		Size:     entry.Size,
		ModTime:  entry.ModTime,
		Format:   tar.FormatPAX,
	}
	if err := w.archive.WriteHeader(header); err != nil {
		return err
	}
	return w.copy(w.archive, data, entry.Size)
}

// Close writes the end marker.
func (w *TarWriter) Close() error { return w.archive.Close() }

func (w *TarWriter) copy(to io.Writer, data io.Reader, size int64) error {
	n, err := io.CopyBuffer(to, io.LimitReader(data, size), w.buffer)
	if err == nil && n < size {
		return io.ErrUnexpectedEOF
	}
	return err
}

// addSparse writes a sparse file's entry by hand, since package tar cannot.
func (w *TarWriter) addSparse(entry *TarEntry, data io.Reader) error {
	if err := w.archive.Flush(); err != nil {
		return err
	}
	size := entry.dataSize()
	records := sparseRecords(entry)
	head := ustarBlock(tar.TypeXHeader, entry.Mode, int64(len(records)))
	head = append(head, records...)
	head = append(head, make([]byte, padding(int64(len(records))))...)
	head = append(head, ustarBlock(tar.TypeReg, entry.Mode, min(size, maxOctal))...)
	if _, err := w.raw.Write(head); err != nil {
		return err
	}
	if err := w.copy(w.raw, data, size); err != nil {
		return err
	}
	_, err := w.raw.Write(make([]byte, padding(size)))
	return err
}

// sparseRecords returns the extended header of a sparse file. GNU tar needs the count of extents before their map.
func sparseRecords(entry *TarEntry) string {
	numbers := make([]string, len(entry.extents))
	for i, part := range entry.extents {
		numbers[i] = fmt.Sprintf("%d,%d", part.offset, part.length)
	}
	var records string
	if size := entry.dataSize(); size > maxOctal {
		records = paxRecord("size", size)
	}
	return records +
		paxRecord("mtime", paxTime(entry.ModTime)) +
		paxRecord("GNU.sparse.name", entry.Name) +
		paxRecord("GNU.sparse.size", entry.Size) +
		paxRecord("GNU.sparse.numblocks", len(entry.extents)) +
		paxRecord(sparseMapKey, strings.Join(numbers, ","))
}

// paxRecord returns a record, which begins with a length that counts its own digits.
func paxRecord(key string, value any) string {
	rest := fmt.Sprintf(" %s=%v\n", key, value)
	length := len(rest)
	for len(strconv.Itoa(length))+len(rest) != length {
		length++
	}
	return strconv.Itoa(length) + rest
}

func paxTime(t time.Time) string {
	seconds := t.Unix()
	nanoseconds := t.Nanosecond()
	if seconds < 0 && nanoseconds > 0 { // the fraction takes the sign too
		return fmt.Sprintf("-%d.%09d", -(seconds + 1), 1e9-nanoseconds)
	}
	return fmt.Sprintf("%d.%09d", seconds, nanoseconds)
}

// ustarBlock returns a header block for an entry whose name and time are in an extended header.
func ustarBlock(kind byte, mode, size int64) []byte {
	const (
		modeAt     = 100
		checksumAt = 148
		kindAt     = 156
		magicAt    = 257
	)
	block := make([]byte, blockSize)
	copy(block, sparseStandIn)
	// The fields from the mode on are mode, uid, gid, size, mtime, and a checksum that is blank while it is summed.
	copy(block[modeAt:], fmt.Sprintf("%07o\x00%07o\x00%07o\x00%011o\x00%011o\x00%8s", mode&0o777, 0, 0, size, 0, ""))
	block[kindAt] = kind
	copy(block[magicAt:], "ustar\x0000")
	sum := 0
	for _, b := range block {
		sum += int(b)
	}
	copy(block[checksumAt:], fmt.Sprintf("%06o\x00", sum))
	return block
}

// TarReader reads any archive that package tar does. Of the sparse files that a [TarWriter] wrote, it reads only the extents.
type TarReader struct {
	raw     io.Reader
	archive *tar.Reader
	// extents is the unread data of the current entry, if that is sparse. padding follows it.
	extents *io.LimitedReader
	padding int64
}

// NewTarReader returns a reader that is before the first entry.
func NewTarReader(r io.Reader) *TarReader {
	return &TarReader{raw: r, archive: tar.NewReader(r)}
}

// Next returns the next entry, or [io.EOF]. It does not check the entry's name.
func (r *TarReader) Next() (*TarEntry, error) {
	if r.extents != nil {
		if _, err := io.CopyN(io.Discard, r.raw, r.extents.N+r.padding); err != nil {
			return nil, unexpected(err)
		}
		r.archive = tar.NewReader(r.raw) // the old one did not see those bytes pass
		r.extents = nil
	}
	header, err := r.archive.Next()
	if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
		return nil, err
	}
	entry := &TarEntry{Header: *header}
	records := header.PAXRecords
	isVersioned := records["GNU.sparse.major"] != "" || records["GNU.sparse.minor"] != ""
	if header.Typeflag != tar.TypeReg || records[sparseMapKey] == "" || isVersioned {
		return entry, nil
	}
	entry.extents, err = parseExtents(records[sparseMapKey], header.Size)
	if err != nil {
		return nil, err
	}
	r.extents = &io.LimitedReader{R: r.raw, N: entry.dataSize()}
	r.padding = padding(r.extents.N)
	return entry, nil
}

// Read reads the data of the current entry.
func (r *TarReader) Read(p []byte) (int, error) {
	if r.extents != nil {
		return r.extents.Read(p)
	}
	return r.archive.Read(p)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// parseExtents reads a sparse map, whose extents must be in order and within the file.
func parseExtents(text string, size int64) ([]extent, error) {
	numbers := strings.Split(text, ",")
	if len(numbers)%2 != 0 {
		return nil, tar.ErrHeader
	}
	var extents []extent
	var end int64
	for i := 0; i < len(numbers); i += 2 {
		offset, badOffset := strconv.ParseInt(numbers[i], 10, 64)
		length, badLength := strconv.ParseInt(numbers[i+1], 10, 64)
		fits := offset >= end && length >= 0 && length <= size-offset
		if badOffset != nil || badLength != nil || !fits {
			return nil, tar.ErrHeader
		}
		extents = append(extents, extent{offset, length})
		end = offset + length
	}
	return extents, nil
}
