package ringlog

import (
	"errors"
	"io"
	"io/fs"
	"slices"
)

// Reader reads a log from some offset on. It is for one goroutine.
type Reader struct {
	log     Log
	offset  int64
	current *segment // nil before the first read
}

// NewReader returns a reader that begins at offset.
func (l Log) NewReader(offset int64) *Reader { return &Reader{log: l, offset: offset} }

// Offset returns where the next chunk begins.
func (r *Reader) Offset() int64 { return r.offset }

// Next returns what follows, or io.EOF at the end of written; with a later extent it goes on.
// Chunks and gaps adjoin exactly. Data is valid until the next call.
func (r *Reader) Next(written Extent) (Chunk, error) {
	switch {
	case r.offset >= written.End:
		if r.current != nil {
			r.current.idle()
		}
		return Chunk{}, io.EOF
	case r.offset >= written.Stored:
		return r.gap(written.End, Dropped), nil
	}
	loss := Damaged
	for {
		chunk, err := r.peek()
		if errors.Is(err, io.EOF) {
			if r.current != nil && r.offset < written.Stored-Cached {
				uncache(r.current.file)
			}
			var oldest bool
			oldest, err = r.advance()
			if errors.Is(err, io.EOF) {
				if r.offset < written.Start {
					return r.gap(written.Start, r.log.orEvicted(Overwritten)), nil
				}
				return r.gap(written.Stored, r.log.orEvicted(Damaged)), nil
			}
			if oldest && r.current.start > r.offset {
				loss = r.log.orEvicted(Overwritten)
			}
			if err == nil {
				continue
			}
		}
		switch {
		case err != nil:
			return Chunk{}, err
		case chunk.Offset > r.offset && chunk.afterDrop:
			return r.gap(chunk.Offset, Dropped), nil
		case chunk.Offset > r.offset:
			return r.gap(chunk.Offset, loss), nil
		}
		r.current.skip(chunk)
		if chunk.End() > r.offset {
			chunk.Data = chunk.Data[r.offset-chunk.Offset:]
			chunk.Offset = r.offset
			r.offset = chunk.End()
			return chunk, nil
		}
	}
}

func (r *Reader) peek() (Chunk, error) {
	if r.current == nil {
		return Chunk{}, io.EOF
	}
	return r.current.peek()
}

// gap returns the gap from the reader's offset to another, and moves past it.
func (r *Reader) gap(until int64, loss Loss) Chunk {
	gap := Chunk{Offset: r.offset, Missed: until - r.offset, Loss: loss}
	r.offset = until
	return gap
}

// advance moves to the segment that holds the offset or, failing that, the first one after it. It
// reports whether that is the oldest segment left, and returns io.EOF if there is none.
func (r *Reader) advance() (oldest bool, err error) {
	after := int64(-1)
	if r.current != nil {
		after = r.current.start
	}
	if r.offset > after && r.open(r.offset) == nil {
		return false, nil
	}
	for {
		starts, err := r.log.segments()
		if err != nil {
			return false, err
		}
		holder, _ := slices.BinarySearch(starts, r.offset+1)
		unread, _ := slices.BinarySearch(starts, after+1)
		i := max(holder-1, unread)
		if i == len(starts) {
			return false, io.EOF
		}
		// The writer may have removed it since the listing.
		if err := r.open(starts[i]); !errors.Is(err, fs.ErrNotExist) {
			return i == 0 && err == nil, err
		}
		after = starts[i]
	}
}

func (r *Reader) open(start int64) error {
	next, err := r.log.openSegment(start)
	if err == nil {
		r.Close()
		r.current = next
	}
	return err
}

// Close releases the reader's file.
func (r *Reader) Close() {
	if r.current != nil {
		r.current.close()
		r.current = nil
	}
}
