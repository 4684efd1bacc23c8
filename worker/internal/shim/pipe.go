package shim

import (
	"os"

	"golang.org/x/sys/unix"
)

// The ends of a pipe, as pipe(2) orders them.
const (
	readEnd = iota
	writeEnd
)

// pipe carries one of the job's streams. The job's end blocks, and the shim's does not.
type pipe struct {
	ours, theirs *os.File
	fd           int // of ours, since asking the file for that would make it block
}

func newPipe(ourEnd int) (pipe, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return pipe{}, err
	}
	if err := unix.SetNonblock(ends[ourEnd], true); err != nil {
		return pipe{}, err
	}
	return pipe{
		ours:   os.NewFile(uintptr(ends[ourEnd]), "pipe"),
		theirs: os.NewFile(uintptr(ends[1-ourEnd]), "pipe"),
		fd:     ends[ourEnd],
	}, nil
}
