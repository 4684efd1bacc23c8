package ringlog

import (
	"errors"
	"io"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	minSegment = 1 << 10
	maxSegment = 16 << 20
	maxReserve = 256 << 20
	// A log is short up to 1/shortLogFraction of the reserve, and then leaves only 1/shortReserveFraction of that free.
	shortLogFraction     = 256
	shortReserveFraction = 16
)

// Writer appends to a log. It is for one goroutine at a time.
type Writer struct {
	log         Log
	limit       int64
	segmentSize int64
	keepFrom    int64 // see [Writer.KeepFrom]
	written     Extent
	starts      []int64  // the segments on disk
	file        *os.File // the last segment, or nil if the next chunk needs a new one
	fileSize    int64
	tight       bool   // see [Writer.Tight]
	header      []byte // a buffer, reused for each chunk
}

// NewWriter begins a log that keeps at least the last limit bytes, or all of them if limit is 0.
func (l Log) NewWriter(limit int64) *Writer {
	if limit == 0 {
		limit = math.MaxInt64
	}
	return &Writer{log: l, limit: limit, segmentSize: segmentSize(limit), keepFrom: math.MaxInt64}
}

func segmentSize(limit int64) int64 { return min(max(limit/8, minSegment), maxSegment) }

// ResumeWriter is NewWriter for a log that an earlier writer began.
func (l Log) ResumeWriter(limit int64) (w *Writer, err error) {
	w = l.NewWriter(limit)
	w.written, err = l.Recover()
	if err != nil {
		return nil, err
	}
	w.starts, err = l.segments()
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Extent returns how far the log has been written.
func (w *Writer) Extent() Extent { return w.written }

// KeepFrom protects the bytes from offset on against being overwritten, whatever the limit, until
// Release. Meanwhile the writer may use half of the disk's reserve, since its owner can [Writer.Evict].
func (w *Writer) KeepFrom(offset int64) { w.keepFrom = offset }

// Release undoes KeepFrom.
func (w *Writer) Release() { w.keepFrom = math.MaxInt64 }

// Tight reports whether the last Append found the disk down to its reserve.
func (w *Writer) Tight() bool { return w.tight }

// Append adds up to MaxChunk bytes. What the disk has no room for is dropped, and readers are told.
func (w *Writer) Append(stream uint8, data []byte) {
	if len(data) == 0 {
		return
	}
	chunk := Chunk{
		Offset:    w.written.End,
		Stream:    stream,
		Time:      time.Now(),
		Data:      data,
		afterDrop: w.written.Stored < w.written.End,
	}
	w.written.End = chunk.End()
	if w.store(chunk) == nil {
		w.written.Stored = chunk.End()
		w.trim(min(w.written.Stored-w.limit, w.keepFrom))
	}
}

// store writes one chunk, in a new segment if the last is full.
func (w *Writer) store(chunk Chunk) error {
	if w.file == nil || w.fileSize >= w.segmentSize {
		if err := w.roll(chunk); err != nil {
			return err
		}
	} else if err := w.checkRoom(w.file, chunk); err != nil {
		return err
	}
	w.header = w.header[:0]
	if w.fileSize == 0 {
		w.header = append(append(w.header, magic...), version)
	}
	w.header = chunk.appendHeader(w.header)
	n, err := unix.Pwritev(int(w.file.Fd()), [][]byte{w.header, chunk.Data}, w.fileSize)
	if err == nil && n < len(w.header)+len(chunk.Data) {
		err = io.ErrShortWrite
	}
	if err == nil { // otherwise the next chunk overwrites the torn one
		w.fileSize += int64(n)
	}
	return err
}

// roll begins a segment for chunk.
func (w *Writer) roll(chunk Chunk) error {
	dir, err := w.log.Dir.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := w.checkRoom(dir, chunk); err != nil {
		return err
	}
	file, err := w.log.Dir.OpenFile(w.log.segmentName(chunk.Offset), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	w.Close()
	w.file = file
	w.fileSize = 0
	if len(w.starts) == 0 || w.starts[len(w.starts)-1] != chunk.Offset {
		w.starts = append(w.starts, chunk.Offset)
	}
	return nil
}

// checkRoom refuses a chunk that would eat into the reserve: 256 MiB, or a quarter of a small disk. A log that is still
// short has a much smaller reserve, so that one job's flood does not cost the others their few lines.
func (w *Writer) checkRoom(on *os.File, chunk Chunk) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(on.Fd()), &disk); err != nil {
		return err
	}
	size := int64(disk.Blocks) * disk.Bsize
	free := int64(disk.Bavail)*disk.Bsize - int64(len(chunk.Data))
	reserve := min(size/4, maxReserve)
	if chunk.End() <= reserve/shortLogFraction {
		reserve /= shortReserveFraction
	}
	w.tight = size > 0 && free < reserve // ramfs reports no size
	if w.tight && (w.keepFrom == math.MaxInt64 || free < reserve/2) {
		return unix.ENOSPC
	}
	return nil
}

// trim removes the segments that end by until, except the last.
func (w *Writer) trim(until int64) {
	for len(w.starts) > 1 && w.starts[1] <= until {
		_ = w.log.Dir.Remove(w.log.segmentName(w.starts[0])) // a leftover only costs space
		w.starts = w.starts[1:]
		w.written.Start = w.starts[0]
	}
}

// Evict frees disk at the limit's expense: the segments that end by until or, if there are none, all.
func (w *Writer) Evict(until int64) {
	if len(w.starts) > 1 && w.starts[1] <= until {
		w.trim(until)
		return
	}
	w.trim(math.MaxInt64)
	if w.file != nil {
		_ = w.file.Truncate(0) // a reader that has it open would keep its space
		_ = w.log.Dir.Remove(w.log.segmentName(w.starts[0]))
		w.Close()
		w.starts = nil
		w.written.Start = w.written.Stored
	}
}

// Close releases the writer's file.
func (w *Writer) Close() {
	if w.file != nil {
		_ = w.file.Close()
		w.file = nil
	}
}

// Sync makes the log durable from offset on. It may run beside the writer.
func (l Log) Sync(offset int64) error {
	starts, err := l.segments()
	for i, start := range starts {
		if i+1 == len(starts) || starts[i+1] > offset {
			err = errors.Join(err, l.sync(l.segmentName(start)))
		}
	}
	return errors.Join(err, l.sync("."))
}

func (l Log) sync(name string) error {
	file, err := l.Dir.Open(name)
	if errors.Is(err, os.ErrNotExist) { // overwritten meanwhile
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
