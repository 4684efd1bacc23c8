package worker

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// freshShim is a shim that has been started in its namespaces, and has had no attempt. It exits if
// its socket is closed.
type freshShim struct {
	process *os.Process
	socket  *net.UnixConn
	mounts  int // a descriptor of mountinfo from before the shim's mount namespace was copied
}

// startFreshShim starts the program, in a cgroup if one is given.
func startFreshShim(program, cgroupDir string, attr syscall.SysProcAttr) (*freshShim, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	ours := os.NewFile(uintptr(ends[0]), "shim")
	theirs := os.NewFile(uintptr(ends[1]), "worker")
	defer ours.Close()
	defer theirs.Close()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	if cgroupDir != "" {
		dir, err := os.Open(cgroupDir)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		attr.UseCgroupFD = true
		attr.CgroupFD = int(dir.Fd())
	}
	socket, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}

	shim := &freshShim{socket: socket.(*net.UnixConn)}
	shim.mounts, _ = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0) // without it, the shim counts as stale
	shim.process, err = os.StartProcess(program, []string{"jobd-shim"}, &os.ProcAttr{
		Dir:   "/",
		Env:   []string{"GOMAXPROCS=1"},
		Files: []*os.File{null, null, null, control.SocketFD: theirs},
		Sys:   &attr,
	})
	if err != nil {
		shim.discard()
		return nil, fmt.Errorf("start %s: %w", program, err)
	}
	return shim, nil
}

// stale reports whether the host's mounts have changed since the shim began, so that a job would not see them as they are.
func (s *freshShim) stale() bool {
	changed, err := unix.Poll([]unix.PollFd{{Fd: int32(s.mounts), Events: unix.POLLPRI}}, 0)
	return s.mounts < 0 || changed != 0 || err != nil
}

// handOver gives the shim an attempt's files. After an error the shim has been discarded.
func (s *freshShim) handOver(files [control.HandedFiles]*os.File) error {
	if _, _, err := s.socket.WriteMsgUnix([]byte{'\n'}, rights(files[:]), nil); err != nil {
		s.discard()
		return err
	}
	_ = unix.Close(s.mounts)
	return nil
}

func (s *freshShim) discard() {
	_ = errors.Join(s.socket.Close(), unix.Close(s.mounts))
	if s.process != nil {
		_ = s.process.Kill()
		_, _ = s.process.Wait()
	}
}
