package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// socketPath reaches an attempt's socket through a descriptor, because a socket's address holds only 107 bytes.
func socketPath(dir *os.File) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), control.SocketName)
}

func listen(dir *os.File) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	listener := os.NewFile(uintptr(fd), control.SocketName)
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: socketPath(dir)}), unix.Listen(fd, 16)); err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("make the control socket: %w", err)
	}
	return listener, nil
}

// shimConn is a connection to a shim.
type shimConn struct {
	socket  net.Conn
	reports *json.Decoder // for one goroutine
	sending sync.Mutex
}

func dial(dir *os.File) (*shimConn, error) {
	socket, err := net.Dial("unix", socketPath(dir))
	if err != nil {
		return nil, err
	}
	return newShimConn(socket), nil
}

func newShimConn(socket net.Conn) *shimConn {
	return &shimConn{socket: socket, reports: json.NewDecoder(socket)}
}

// send returns no error, since the goroutine that reads reports sees any broken connection.
func (c *shimConn) send(message any) {
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = json.NewEncoder(c.socket).Encode(message) //nolint:errchkjson // see above
}

// sendFiles sends a message with copies of some files.
func (c *shimConn) sendFiles(message any, files []*os.File) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	_, _, err = c.socket.(*net.UnixConn).WriteMsgUnix(data, rights(files), nil)
	return err
}

// rights returns the control message that passes files over a socket.
func rights(files []*os.File) []byte {
	var fds []int
	for _, file := range files {
		fds = append(fds, int(file.Fd()))
	}
	return unix.UnixRights(fds...)
}
