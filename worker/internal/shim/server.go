package shim

import (
	"encoding/json"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/notify"
)

// server answers the control socket. It avoids package net, which every shim would pay for.
type server struct {
	listener syscall.RawConn
	report   *notify.Value[control.Report]
	sending  sync.Mutex // held while the current connection still has a report to be sent
	told     bool       // the last report has been sent; sending guards it
}

// receiveFiles waits for an attempt. It returns those files' descriptors, and the connection.
func receiveFiles() (fds []int, conn *os.File, _ error) {
	rights := make([]byte, unix.CmsgSpace(4*control.HandedFiles))
	_, n, _, _, err := unix.Recvmsg(control.SocketFD, make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); err == nil && len(messages) == 1 {
		fds, err = unix.ParseUnixRights(&messages[0])
	}
	if err != nil || len(fds) != control.HandedFiles {
		return nil, nil, errors.Join(errors.New("this program is for jobd to start, and it was given no job"), err)
	}
	err = errors.Join(unix.Dup3(fds[control.HandedStderr], 2, 0), unix.Close(fds[control.HandedStderr]), unix.SetNonblock(control.SocketFD, true))
	return fds, os.NewFile(control.SocketFD, control.SocketName), err
}

func newServer(fd int, report *notify.Value[control.Report]) (*server, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	listener, err := os.NewFile(uintptr(fd), control.SocketName).SyscallConn()
	return &server{listener: listener, report: report}, err
}

func (s *server) accept() (*os.File, error) {
	var fd int
	var err error
	if waitErr := s.listener.Read(func(listener uintptr) bool {
		fd, _, err = unix.Accept4(int(listener), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		return err != unix.EAGAIN
	}); waitErr != nil {
		return nil, waitErr
	}
	if err != nil {
		return nil, os.NewSyscallError("accept", err)
	}
	return os.NewFile(uintptr(fd), control.SocketName), nil
}

// serve talks to one worker after another, for as long as the process lives.
func (s *server) serve(conn *os.File, commands *json.Decoder, obey func(control.Command)) {
	for {
		gone := make(chan struct{})
		s.sending.Lock()
		go s.send(conn, gone)
		for {
			var command control.Command
			if commands.Decode(&command) != nil {
				break
			}
			obey(command)
		}
		close(gone)
		_ = conn.Close()
		obey(control.Command{Hold: &control.Hold{Absent: true}})

		var err error
		for conn, err = s.accept(); err != nil; conn, err = s.accept() {
			time.Sleep(time.Second) // the host is out of descriptors or memory
		}
		commands = json.NewDecoder(conn)
	}
}

// send skips the reports that are outdated by the time the worker reads, so the job never waits.
func (s *server) send(conn *os.File, gone <-chan struct{}) {
	defer s.sending.Unlock()
	for encoder := json.NewEncoder(conn); ; {
		report, changed := s.report.Watch()
		if err := encoder.Encode(report); err != nil || report.Exit != nil {
			s.told = err == nil
			return
		}
		select {
		case <-changed:
		case <-gone:
			return
		}
	}
}

// flush waits until a connected worker has been sent the last report, and reports whether one has.
func (s *server) flush() bool {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.told
}
