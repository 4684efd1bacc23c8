package ringlog

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
)

// Tail describes the last part of a log.
type Tail struct {
	Count  int64
	Lines  bool  // count lines rather than bytes
	Stream uint8 // count only this stream; 0 counts all
}

// FindTail returns the offset at which a tail begins. If the log holds less than that, that
// is 0, so that a reader hears of whatever was overwritten.
func (l Log) FindTail(tail Tail, written Extent) (int64, error) {
	if tail.Count == 0 {
		return written.End, nil
	}
	starts, err := l.segments()
	if err != nil {
		return 0, err
	}
	// A unit is a byte or a newline. Find the one that has need more after it: the newline before the tail, or its first byte.
	need := tail.Count
	seenLast := false
	if !tail.Lines {
		need--
	}
	for _, start := range slices.Backward(starts) {
		var units int64
		var unterminated, nonEmpty bool
		err := l.scan(start, func(chunk Chunk) bool {
			if data := tail.counted(chunk, written); len(data) > 0 {
				units += tail.units(data)
				unterminated = data[len(data)-1] != '\n'
				nonEmpty = true
			}
			return true
		})
		if nonEmpty && !seenLast {
			seenLast = true
			if tail.Lines && unterminated {
				need--
			}
		}
		if err == nil && units > need {
			var offset int64
			offset, err = l.offsetByUnit(start, units-need, tail, written)
			if err == nil {
				return offset, nil
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			break
		}
		if err != nil {
			return 0, err
		}
		need -= units
	}
	return 0, nil
}

// offsetByUnit returns the offset of the nth byte of a segment, or that after its nth newline.
func (l Log) offsetByUnit(start, n int64, tail Tail, written Extent) (offset int64, err error) {
	err = l.scan(start, func(chunk Chunk) bool {
		data := tail.counted(chunk, written)
		if units := tail.units(data); units < n {
			n -= units
			return true
		}
		length := int(n) - 1
		if tail.Lines {
			for length = 0; n > 0; n-- {
				length += bytes.IndexByte(data[length:], '\n') + 1
			}
		}
		offset = chunk.Offset + int64(length)
		return false
	})
	return offset, err
}

// counted returns the data of a chunk that counts toward the tail, or nil.
func (t Tail) counted(chunk Chunk, written Extent) []byte {
	if chunk.Offset >= written.End || (t.Stream != 0 && chunk.Stream != t.Stream) {
		return nil
	}
	return chunk.Data
}

// units returns how many lines or bytes some data holds.
func (t Tail) units(data []byte) int64 {
	if t.Lines {
		return int64(bytes.Count(data, []byte{'\n'}))
	}
	return int64(len(data))
}
