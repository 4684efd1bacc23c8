package local

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Dial connects to a server's socket. It refuses a server that is neither root's nor this account's, since whoever
// listens there is sent the user's variables.
func Dial(ctx context.Context, path string) (*Conn, error) {
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer dir.Close()
	// The path goes through the descriptor, since a socket's address holds only 107 bytes.
	conn, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return nil, errno
	}
	if err != nil {
		return nil, err
	}

	server, err := peerOf(conn.(*net.UnixConn))
	if err == nil && server.Uid != 0 && int(server.Uid) != os.Geteuid() {
		err = fmt.Errorf("what listens there belongs to uid %d, which is neither root nor you", server.Uid)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &Conn{Conn: conn, ServerPID: int(server.Pid)}, nil
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(controlErr, err)
}

func captureProcess(here *jobv1.Here) {
	umask := unix.Umask(0o077) // there is no way to read it without setting it
	unix.Umask(umask)
	here.Umask = new(uint32(umask))
	here.Gid = new(uint32(os.Getegid()))

	here.Rlimits = map[string]uint64{}
	var limit unix.Rlimit
	for name, resource := range map[string]int{"core": unix.RLIMIT_CORE, "memlock": unix.RLIMIT_MEMLOCK, "stack": unix.RLIMIT_STACK} {
		if unix.Getrlimit(resource, &limit) == nil {
			here.Rlimits[name] = limit.Cur
		}
	}
	// Go has raised this process's own limit on open files, so the shell's is read.
	if unix.Prlimit(os.Getppid(), unix.RLIMIT_NOFILE, nil, &limit) == nil {
		here.Rlimits["nofile"] = limit.Cur
	}
}

// detached returns the attributes of a process that outlives this one. It also keeps that process from inheriting the
// descriptors which this one has, such as a pipe whose reader waits for its end.
func detached() *syscall.SysProcAttr {
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // every kernel that jobd runs on has it
	return &syscall.SysProcAttr{Setsid: true}
}

func lockExclusively(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_EX) }

func isOwn(file os.FileInfo) bool {
	owner := int(file.Sys().(*syscall.Stat_t).Uid)
	return owner == 0 || owner == os.Geteuid()
}

// terminate sends a process SIGTERM, and waits until it has ended.
func terminate(pid int) error {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	if err := unix.PidfdSendSignal(process, unix.SIGTERM, nil, 0); err != nil {
		return err
	}
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}, -1)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
