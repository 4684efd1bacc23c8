package trace

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"

	"github.com/jobd/jobd/worker/internal/ringlog"
)

// journalLimit bounds a journal to its latest events, some 25,000 of them.
const journalLimit = 4 << 20

// Summary is where a journal stands.
type Summary struct {
	Extent ringlog.Extent `json:"extent"`
	Last   int64          `json:"last"`             // the latest sequence number, stored or dropped
	Victim *Event         `json:"victim,omitempty"` // the first OOM kill
}

// Journal keeps a job's events in its directory. It belongs to its scope while that is open.
type Journal struct {
	// OmitsArgs keeps the arguments of execs out of the journal.
	OmitsArgs bool

	writer  *ringlog.Writer
	summary Summary
	dropped int64 // by the kernel, since the scope began
	publish func(Summary)
}

// LogName is that of the journal in its directory.
const LogName = "trace"

func journalLog(dir *os.Root) ringlog.Log { return ringlog.Log{Dir: dir, Name: LogName} }

// NewJournal begins a journal, which calls publish after each change.
func NewJournal(dir *os.Root, publish func(Summary)) *Journal {
	return &Journal{writer: journalLog(dir).NewWriter(journalLimit), publish: publish}
}

// ResumeJournal goes on with an earlier process's journal, and marks the interruption.
func ResumeJournal(dir *os.Root, publish func(Summary)) (*Journal, error) {
	writer, err := journalLog(dir).ResumeWriter(journalLimit)
	if err != nil {
		return nil, err
	}
	j := &Journal{writer: writer, publish: publish}
	reader := NewReader(dir, 0)
	defer reader.Close()
	for {
		event, err := reader.Next(Summary{Extent: writer.Extent()})
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		j.note(event)
	}
	j.Interrupt()
	return j, nil
}

// Interrupt marks that events may have been missed.
func (j *Journal) Interrupt() { j.append(Event{Kind: Interrupted, Time: time.Now()}) }

func (j *Journal) note(event Event) {
	j.summary.Last = event.Sequence
	if event.Kind == OOMKill && j.summary.Victim == nil {
		j.summary.Victim = &event
	}
}

func (j *Journal) append(event Event) {
	event.Sequence = j.summary.Last + 1
	if j.OmitsArgs {
		event.Args = nil
	}
	j.note(event)
	if data, err := json.Marshal(event); err == nil { // otherwise it counts as dropped
		j.writer.Append(1, data)
	}
	j.summary.Extent = j.writer.Extent()
	j.publish(j.summary)
}

// countDrops skips a sequence number for each event that the kernel has newly had no room for.
func (j *Journal) countDrops(total int64) (fresh int64) {
	fresh = max(0, total-j.dropped)
	if fresh > 0 {
		j.summary.Last += fresh
		j.dropped = total
		j.publish(j.summary)
	}
	return fresh
}

// Close releases the journal's file.
func (j *Journal) Close() { j.writer.Close() }

// Reader reads a journal. It is for one goroutine.
type Reader struct {
	chunks *ringlog.Reader
	last   int64
	next   *Event // read already, and due after a Dropped
}

// NewReader returns a reader of the events whose sequence numbers are greater than after.
func NewReader(dir *os.Root, after int64) *Reader {
	return &Reader{chunks: journalLog(dir).NewReader(0), last: after}
}

// Next returns the next event, or io.EOF at the end of what summary covers.
func (r *Reader) Next(summary Summary) (Event, error) {
	for r.next == nil || r.next.Sequence <= r.last {
		chunk, err := r.chunks.Next(summary.Extent)
		if errors.Is(err, io.EOF) && r.last < summary.Last {
			return r.skipTo(summary.Last), nil
		}
		if err != nil {
			return Event{}, err
		}
		if chunk.Missed == 0 {
			r.next = new(Event)
			if err := json.Unmarshal(chunk.Data, r.next); err != nil {
				return Event{}, err
			}
		}
	}
	if r.next.Sequence > r.last+1 {
		return r.skipTo(r.next.Sequence - 1), nil
	}
	r.last = r.next.Sequence
	return *r.next, nil
}

func (r *Reader) skipTo(sequence int64) Event {
	event := Event{Kind: Dropped, Sequence: sequence, Dropped: sequence - r.last}
	r.last = sequence
	return event
}

// Close releases the reader's file.
func (r *Reader) Close() { r.chunks.Close() }
