package ringlog

import (
	"cmp"
	"os"

	"golang.org/x/sys/unix"
)

// Cached is how much of a log's end is left in the page cache. The rest passes through, so that a
// large log pushes out nothing of the host's, and keeps reusing the same few pages. In a virtual
// machine whose unused memory has gone back to its host, that is many times faster.
const Cached = 32 << 20

// Uncache writes out the segments that lie between two offsets, and drops them from the page cache. It
// may run beside the writer, and returns the offset to go on from. A later sync would not
// report the same error.
func (l Log) Uncache(from, until int64) (_ int64, failure error) {
	starts, _ := l.segments() // what is missed stays cached
	for i := 0; i+1 < len(starts) && starts[i+1] <= until; i++ {
		if starts[i] < from {
			continue
		}
		if file, err := l.Dir.Open(l.segmentName(starts[i])); err == nil {
			failure = cmp.Or(failure, unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT))
			uncache(file)
			_ = file.Close()
		}
		from = starts[i+1]
	}
	return from, failure
}

func uncache(file *os.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }
