package shim

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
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
	sentLast bool       // whether the last report has been sent; sending guards it
}

// connection is one worker's connection to the control socket.
type connection struct {
	*os.File
	commands *json.Decoder
	fds      []int // the descriptors that have come with commands, and have not been taken
}

func newConnection(fd int) *connection {
	c := &connection{File: os.NewFile(uintptr(fd), control.SocketName)}
	c.commands = json.NewDecoder(c)
	return c
}

// Read also keeps the descriptors that come with the bytes.
func (c *connection) Read(p []byte) (n int, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	rights := make([]byte, unix.CmsgSpace(4*control.ExecFiles))
	length := 0
	failure := raw.Read(func(fd uintptr) bool {
		n, length, _, _, err = unix.Recvmsg(int(fd), p, rights, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if failure != nil || err != nil || n == 0 {
		return 0, cmp.Or(failure, err, io.EOF)
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:length]); len(messages) == 1 {
		fds, _ := unix.ParseUnixRights(&messages[0])
		c.fds = append(c.fds, fds...)
	}
	return n, nil
}

// next returns a command, with its files if it has any.
func (c *connection) next() (command control.Command, files control.Pipes, err error) {
	err = c.commands.Decode(&command)
	if !command.Exec {
		return command, files, err
	}
	count := min(len(files), len(c.fds))
	for i, fd := range c.fds[:count] {
		files[i] = os.NewFile(uintptr(fd), "pipe")
	}
	c.fds = c.fds[count:]
	if count < len(files) { // the shim is out of descriptors
		files.Close()
		command.Exec = false
	}
	return command, files, err
}

// receiveFiles waits for an attempt. It returns those files' descriptors, and the connection.
func receiveFiles() (fds []int, conn *connection, err error) {
	err = unix.SetNonblock(control.SocketFD, true)
	if err == nil {
		conn = newConnection(control.SocketFD)
		_, err = conn.Read(make([]byte, 1))
		fds = conn.fds
		conn.fds = nil
	}
	if err != nil || len(fds) != control.HandedFiles {
		return nil, nil, errors.Join(errors.New("this program is for jobd to start, and it was given no job"), err)
	}
	return fds, conn, errors.Join(unix.Dup3(fds[control.HandedStderr], 2, 0), unix.Close(fds[control.HandedStderr]))
}

func newServer(fd int, report *notify.Value[control.Report]) (*server, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	listener, err := os.NewFile(uintptr(fd), control.SocketName).SyscallConn()
	return &server{listener: listener, report: report}, err
}

func (s *server) accept() (*connection, error) {
	var fd int
	var err error
	waitErr := s.listener.Read(func(listener uintptr) bool {
		fd, _, err = unix.Accept4(int(listener), unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		return err != unix.EAGAIN
	})
	if waitErr != nil {
		return nil, waitErr
	}
	if err != nil {
		return nil, os.NewSyscallError("accept", err)
	}
	return newConnection(fd), nil
}

// awaitWorker returns the next worker's connection.
func (s *server) awaitWorker() *connection {
	for {
		conn, err := s.accept()
		if err == nil {
			return conn
		}
		time.Sleep(time.Second) // the host is out of descriptors or memory
	}
}

// serve talks to one worker after another, for as long as the process lives.
func (s *server) serve(conn *connection, obey func(control.Command, control.Pipes)) {
	for {
		gone := make(chan struct{})
		s.sending.Lock()
		go s.send(conn.File, gone)
		for {
			command, files, err := conn.next()
			if err != nil {
				break
			}
			obey(command, files)
		}
		close(gone)
		_ = conn.Close()
		obey(control.Command{Hold: &control.Hold{Absent: true}}, control.Pipes{})

		conn = s.awaitWorker()
	}
}

// send writes reports to one worker. It skips those that are outdated by the time the worker reads, so the job never waits.
func (s *server) send(conn *os.File, gone <-chan struct{}) {
	defer s.sending.Unlock()
	encoder := json.NewEncoder(conn)
	for {
		report, changed := s.report.Watch()
		err := encoder.Encode(report)
		if err != nil || report.Exit != nil {
			s.sentLast = err == nil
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
	return s.sentLast
}
