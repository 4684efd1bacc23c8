package docker

import (
	"bytes"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	// recordSize is where the engine cuts a long line. Its records then share one time.
	recordSize = 16 << 10
	headSize   = 8 << 10
)

// stream is stdout or stderr. Its bytes come by the log and by the tap, and the first to bring one writes it.
type stream struct {
	isStderr bool
	cursor   // belongs to whoever reads the log

	mu      sync.Mutex // guards the rest
	to      io.Writer
	written int64
}

// put ignores what has been written, and what would leave a hole.
func (s *stream) put(offset int64, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset > s.written || offset+int64(len(data)) <= s.written {
		return nil
	}
	n, err := s.to.Write(data[s.written-offset:])
	s.written += int64(n)
	return err
}

// cursor is a place in one stream's records. The engine can begin at a time, but not at an offset.
type cursor struct {
	offset  int64  // of the next byte
	pending []byte // the bytes before that, which are still to be put
	head    []byte // the first ones

	records   int
	latest    time.Time
	atLatest  int  // how many records have that time
	unordered bool // the engine's clock was set back, so times are of no use
	skip      int  // how many records of this reading an earlier one had

	inLine bool // the last record had no newline
	unsure bool // and it ended a long line, whose newline an engine before 23.0 drops
}

// resume returns the time to read from.
func (c *cursor) resume() string {
	c.skip = c.records
	if c.unordered || c.records == 0 {
		return ""
	}
	c.skip = c.atLatest
	return fmt.Sprintf("%d.%09d", c.latest.Unix(), c.latest.Nanosecond())
}

// Write takes one record, with its time before it.
func (c *cursor) Write(record []byte) (int, error) {
	stamp, data, _ := bytes.Cut(record, []byte(" "))
	at, err := time.Parse(time.RFC3339Nano, string(stamp))
	if err != nil {
		return 0, fmt.Errorf("the log has a record without a time: %.40q", stamp)
	}
	if c.skip > 0 {
		if c.unordered || !at.Before(c.latest) {
			c.skip--
		}
		return len(record), nil
	}
	c.records++
	if at.Equal(c.latest) {
		c.atLatest++
	} else {
		c.unordered = c.unordered || at.Before(c.latest)
		c.latest = at
		c.atLatest = 1
	}
	c.addRecord(data)
	return len(record), nil
}

func (c *cursor) addRecord(data []byte) {
	if c.unsure { // more follows, so that line did end
		c.add([]byte("\n"))
	}
	if len(data) == 0 { // only a newline can have been there
		data = []byte("\n")
	}
	continues := c.inLine
	c.add(data)
	c.unsure = continues && c.inLine && len(data) < recordSize
}

func (c *cursor) add(data []byte) {
	c.head = append(c.head, data[:min(len(data), headSize-len(c.head))]...)
	c.pending = append(c.pending, data...)
	c.offset += int64(len(data))
	c.inLine = data[len(data)-1] != '\n'
	c.unsure = false
}

func (s *stream) flush() error {
	data := s.pending
	s.pending = s.pending[:0]
	return s.put(s.offset-int64(len(data)), data)
}

// flushing is a reader of the log that writes a stream's pending bytes before each read. So records are written in
// batches, but none is kept while the log is waited for.
type flushing struct {
	from io.Reader
	*stream
}

func (f flushing) Read(into []byte) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.from.Read(into)
}
