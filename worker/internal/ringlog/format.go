// Package ringlog stores a byte stream as a ring of segment files, for one writer and any number
// of readers, which may be other processes.
//
// An offset counts the payload bytes before it, kept or not. A segment is named NAME-OFFSET, with
// the offset of its first byte in 16 hexadecimal digits. Format version 1 is, in little-endian:
//
//	segment: "jobdlog" | version u8 | chunk...
//	chunk:   CRC-32 u32 | length u24 | flags u8 | offset u64 | Unix nanoseconds i64 | payload
//
// The CRC covers the rest of the chunk. The low bits of flags hold the stream; the top bit says
// that the writer dropped bytes just before this chunk.
//
// An empty file NAME.evicted says that the log was cut down to make room for others.
//
// Files alone cannot tell a chunk that is still being written from a damaged one, so readers also
// need the writer's [Extent], which its owner passes on.
package ringlog

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// MaxChunk is the most payload that one chunk holds.
	MaxChunk = 256 << 10

	magic      = "jobdlog"
	version    = 1
	preamble   = len(magic) + 1
	headerSize = 24
	afterDrop  = 0x80
)

// Extent says how far a log has been written.
type Extent struct {
	Start  int64 `json:"start,omitempty"` // what lies before this was overwritten
	End    int64 `json:"end"`             // all bytes that the writer was given
	Stored int64 `json:"stored"`          // the end of the last chunk written; the rest was dropped
}

// Loss says why bytes cannot be read.
type Loss int

// The causes of a gap.
const (
	Overwritten Loss = iota + 1
	Dropped
	Damaged
	Evicted
)

// Chunk is either Data or, when Missed is not 0, a gap.
type Chunk struct {
	Offset int64
	Stream uint8
	Time   time.Time
	Data   []byte
	Missed int64
	Loss   Loss

	afterDrop bool
}

// End returns the offset that follows the chunk.
func (c Chunk) End() int64 { return c.Offset + int64(len(c.Data)) + c.Missed }

func (c Chunk) appendHeader(b []byte) []byte {
	flags := uint32(c.Stream)
	if c.afterDrop {
		flags |= afterDrop
	}
	var h [headerSize]byte
	binary.LittleEndian.PutUint32(h[4:], uint32(len(c.Data))|flags<<24)
	binary.LittleEndian.PutUint64(h[8:], uint64(c.Offset))
	binary.LittleEndian.PutUint64(h[16:], uint64(c.Time.UnixNano()))
	binary.LittleEndian.PutUint32(h[:], crc32.Update(crc32.ChecksumIEEE(h[4:]), crc32.IEEETable, c.Data))
	return append(b, h[:]...)
}

// decode reads the chunk at the start of b. It reports false unless a whole, sound one is there.
func decode(b []byte) (Chunk, bool) {
	if len(b) < headerSize {
		return Chunk{}, false
	}
	size := headerSize + int(binary.LittleEndian.Uint32(b[4:])&0xffffff)
	if size == headerSize || size > len(b) || crc32.ChecksumIEEE(b[4:size]) != binary.LittleEndian.Uint32(b) {
		return Chunk{}, false
	}
	return Chunk{
		Offset:    int64(binary.LittleEndian.Uint64(b[8:])),
		Stream:    b[7] &^ afterDrop,
		Time:      time.Unix(0, int64(binary.LittleEndian.Uint64(b[16:]))),
		Data:      b[headerSize:size],
		afterDrop: b[7]&afterDrop != 0,
	}, true
}

// Log names a log within a directory, which its user keeps open.
type Log struct {
	Dir  *os.Root
	Name string
}

func (l Log) segmentName(start int64) string { return fmt.Sprintf("%s-%016x", l.Name, start) }

// segments returns the first offset of each segment, in order.
func (l Log) segments() ([]int64, error) {
	dir, err := l.Dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// ReadDir would leave out segments that vanish while it runs, and so might return none.
	names, err := dir.Readdirnames(0)
	var starts []int64
	for _, name := range names {
		digits, ours := strings.CutPrefix(name, l.Name+"-")
		start, err := strconv.ParseInt(digits, 16, 64)
		if ours && err == nil {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return starts, err
}
