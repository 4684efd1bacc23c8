package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/worker/nss"
)

const (
	// systemSocket is where jobc looks for the server that root runs.
	systemSocket = "/run/jobd/jobd.sock"
	// systemSocketOwner holds the state directory of the server that has that socket.
	systemSocketOwner = systemSocket + ".owner"
	// socketName is that of any other server's, in its state directory.
	socketName = "jobd.sock"
)

var errSocketInUse = errors.New("another server is listening there")

// socket is the unix socket on which local accounts call. Its file stays when the server stops, and tells jobc that
// this server is down, so that no command goes to another in its place.
type socket struct {
	*net.UnixListener
	path string
}

// listenLocally opens the socket, unless the settings ask for none. It is an error only if one was asked for by name,
// or if the server has nothing else to listen on.
func (d *daemon) listenLocally(context.Context) (err error) {
	c := d.settings
	isSystemServer := os.Geteuid() == 0 && !c.Personal
	switch {
	case c.Socket == config.NoSocket:
		return nil
	case c.Socket != "":
		d.socket, err = openSocket(c.Socket, isSystemServer)
	case isSystemServer:
		d.socket, err = d.openSystemSocket()
	default:
		d.socket, err = openSocket(filepath.Join(c.StateDir, socketName), false)
	}

	switch {
	case err == nil:
		d.closers = append(d.closers, d.socket)
	case c.Socket != "" || c.Personal:
		return fmt.Errorf("%w; --socket chooses another path", err)
	default:
		d.log.Warn("local accounts need certificates, for lack of a socket", "error", err)
	}
	return nil
}

// openSystemSocket leaves the usual socket to another server that has it, even one that is down, and takes one beside that.
func (d *daemon) openSystemSocket() (*socket, error) {
	stateDir := d.settings.StateDir
	if mayTakeSystemSocket(stateDir) {
		s, err := openSocket(systemSocket, true)
		if err == nil {
			return s, os.WriteFile(systemSocketOwner, []byte(stateDir), 0o600)
		}
		if !errors.Is(err, errSocketInUse) {
			return nil, err
		}
	}
	digest := sha256.Sum256([]byte(stateDir))
	path := filepath.Join(filepath.Dir(systemSocket), fmt.Sprintf("jobd-%x.sock", digest[:4]))
	d.log.Warn("another server has the usual socket, so jobc needs --socket to reach this one", "socket", path)
	return openSocket(path, true)
}

// mayTakeSystemSocket reports whether the usual socket is nobody's or this server's. It is always that of the server
// with the usual state directory.
func mayTakeSystemSocket(stateDir string) bool {
	owner, _ := os.ReadFile(systemSocketOwner) // there is none after a boot
	_, err := os.Stat(string(owner))
	ownerIsGone := err != nil
	return ownerIsGone || string(owner) == stateDir || stateDir == config.SystemStateDir
}

// openSocket listens at a path, in place of any socket there that nobody answers on. A public one takes connections
// from any account, and the policy then decides.
func openSocket(path string, public bool) (_ *socket, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("the socket %s: %w", path, err)
		}
	}()
	dir, err := openSocketDir(filepath.Dir(path), public)
	if err != nil {
		return nil, err
	}
	defer dir.Close()

	// The path goes through the descriptor, since a socket's address holds only 107 bytes.
	address := &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))}
	if err := removeDeadSocket(address); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	listener.SetUnlinkOnClose(false)

	mode := uint32(0o600)
	if public {
		mode = 0o666
	}
	if err := setSocketMode(address.Name, mode); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return &socket{UnixListener: listener, path: path}, nil
}

// openSocketDir makes a directory if need be. It returns that with a lock, so that two servers do not both take one
// socket for dead. Any account that can read the directory can hold the lock, so after a second it goes on without.
func openSocketDir(path string, public bool) (*os.File, error) {
	_, missing := os.Stat(path)
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, err
	}
	if missing != nil && public {
		if err := os.Chmod(path, 0o755); err != nil { // whatever the umask
			return nil, err
		}
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(time.Second)
	for unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
	return dir, nil
}

func removeDeadSocket(address *net.UnixAddr) error {
	file, err := os.Lstat(address.Name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || file.Mode().Type() != fs.ModeSocket {
		return errors.New("something that is no socket is in the way")
	}
	conn, err := net.DialUnix("unix", nil, address)
	if !errors.Is(err, unix.ECONNREFUSED) {
		if err == nil {
			_ = conn.Close()
		}
		return errSocketInUse
	}
	return os.Remove(address.Name)
}

// setSocketMode follows no link, which another account that may write to the directory could have put there.
func setSocketMode(path string, mode uint32) error {
	handle, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer handle.Close()
	file, err := handle.Stat()
	if err != nil || file.Mode().Type() != fs.ModeSocket {
		return errors.New("something has replaced it")
	}
	return unix.Chmod(fmt.Sprint("/proc/self/fd/", handle.Fd()), mode)
}

// stopWhenRemoved calls stop once the socket's file has gone, as when its state directory is deleted. Nothing could
// then reach a personal server. It returns when ctx ends.
func (s *socket) stopWhenRemoved(ctx context.Context, stop func()) {
	ticks := time.Tick(time.Second)
	for {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		if _, err := os.Lstat(s.path); errors.Is(err, fs.ErrNotExist) {
			stop()
		}
	}
}

// sudoAccount returns the account that started this process with sudo, or "" if none did.
func sudoAccount() string {
	if os.Geteuid() != 0 {
		return ""
	}
	uid, err := strconv.Atoi(os.Getenv("SUDO_UID"))
	if err != nil {
		return ""
	}
	account, err := nss.LookupID(uid)
	if err != nil || account.UID == 0 {
		return ""
	}
	return account.Name
}
