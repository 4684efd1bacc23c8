package sandbox

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/cgroup"
)

// StartTool runs a program of the host's with the shim's own privileges, in as much of a cgroup as
// entry leads into. It has files as its descriptors from 0, and the shim's in place of those that are nil.
func StartTool(command, environment []string, files []*os.File, entry cgroup.Entry) (pid int, err error) {
	var copies []int // out of the way of the numbers that they will get
	defer func() {
		for _, fd := range copies {
			_ = unix.Close(fd)
		}
	}()
	s, err := newScript()
	if err != nil {
		return 0, err
	}
	s.enter(entry)
	for fd, file := range files {
		if file != nil {
			copied, _ := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, len(files)) // a failure shows in the script
			copies = append(copies, copied)
			s.add("pass on a file", unix.SYS_DUP3, uintptr(copied), uintptr(fd))
		}
	}
	s.resetSignals()
	s.execute(command[0], command, environment)
	return s.run(entry.Unified)
}
