package ringlog

import (
	"errors"
	"io/fs"
)

func (l Log) markName() string { return l.Name + ".evicted" }

// MarkEvicted has readers take what is missing from the log's start for [Evicted].
func (l Log) MarkEvicted() error { return l.Dir.WriteFile(l.markName(), nil, 0o600) }

// orEvicted returns the cause of a loss at the log's start.
func (l Log) orEvicted(loss Loss) Loss {
	if _, err := l.Dir.Lstat(l.markName()); err == nil {
		return Evicted
	}
	return loss
}

// Cut removes, from a log that has no writer, the segments that end by until.
func (l Log) Cut(until int64, written Extent) error {
	starts, err := l.segments()
	ends := append(starts, written.Stored)[1:]
	for i, start := range starts {
		if ends[i] <= until {
			if e := l.Dir.Remove(l.segmentName(start)); !errors.Is(e, fs.ErrNotExist) {
				err = errors.Join(err, e)
			}
		}
	}
	return err
}

// Shrink lowers the writer's limit.
func (w *Writer) Shrink(limit int64) {
	w.limit = min(w.limit, limit)
	w.segmentSize = segmentSize(w.limit)
	w.trim(min(w.written.Stored-w.limit, w.keepFrom))
}
