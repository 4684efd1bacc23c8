// Package diskuse measures what a job has on disk, and judges who is filling that disk.
//
// No filesystem that jobd can count on has quotas for a directory, so a job's use is found by walking its directories.
// The worker's disk watch calls this package, and does so only when the disk's own free space says that it is worth it.
package diskuse

import (
	"os"

	"golang.org/x/sys/unix"
)

// Amount is some of each thing that a disk can run out of.
type Amount struct {
	Bytes  int64
	Inodes int64
}

// Plus returns the sum.
func (a Amount) Plus(more Amount) Amount { return Amount{a.Bytes + more.Bytes, a.Inodes + more.Inodes} }

// Minus returns the difference.
func (a Amount) Minus(less Amount) Amount {
	return Amount{a.Bytes - less.Bytes, a.Inodes - less.Inodes}
}

// AtLeast returns the larger of each part.
func (a Amount) AtLeast(least Amount) Amount {
	return Amount{max(a.Bytes, least.Bytes), max(a.Inodes, least.Inodes)}
}

// Space is a filesystem as a job's account sees it, without the blocks that are kept for root.
// A part of Size that is 0 has no limit that the filesystem tells of.
type Space struct {
	Size, Free Amount
}

// SpaceOf reads the filesystem that holds a directory.
func SpaceOf(dir *os.File) (Space, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(dir.Fd()), &fs); err != nil {
		return Space{}, os.NewSyscallError("statfs", err)
	}
	forRoot := fs.Bfree - fs.Bavail
	return Space{
		Size: Amount{Bytes: int64(fs.Blocks-forRoot) * fs.Bsize, Inodes: int64(fs.Files)},
		Free: Amount{Bytes: int64(fs.Bavail) * fs.Bsize, Inodes: int64(fs.Ffree)},
	}, nil
}

// isBelow reports whether less is free of either thing than a line.
func (s Space) isBelow(line Amount) bool {
	return s.Free.Bytes < line.Bytes || s.Free.Inodes < line.Inodes
}

// line returns a fraction of the size, but no more than most.
func (s Space) line(divisor int64, most Amount) Amount {
	return Amount{min(s.Size.Bytes/divisor, most.Bytes), min(s.Size.Inodes/divisor, most.Inodes)}
}

// lowLine is where the [Guard] begins to act.
func (s Space) lowLine() Amount { return s.line(2, Amount{Bytes: 2 << 30, Inodes: 200_000}) }

// criticalLine is where jobs' output begins to be dropped.
func (s Space) criticalLine() Amount { return s.line(4, Amount{Bytes: 256 << 20, Inodes: 10_000}) }

func (s Space) fullLine() Amount { return s.line(32, Amount{Bytes: 32 << 20, Inodes: 1000}) }

// IsFull reports whether there is too little left to start a job.
func (s Space) IsFull() bool { return s.isBelow(s.fullLine()) }

// IsNearlyLow reports whether it is time to warn: a tenth is left, or a fifth more than where the [Guard] begins to act.
func (s Space) IsNearlyLow() bool {
	low := s.lowLine()
	tenth := Amount{s.Size.Bytes / 10, s.Size.Inodes / 10}
	return s.isBelow(tenth.AtLeast(Amount{low.Bytes / 5 * 6, low.Inodes / 5 * 6}))
}
