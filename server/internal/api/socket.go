package api

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/server/internal/policy"
)

var errSandboxed = policy.Denied("a process in a sandbox may not use the socket; a job with --here may")

// LocalListener returns a listener whose connections the server knows by their peers' accounts.
func LocalListener(socket *net.UnixListener) net.Listener { return localListener{socket} }

type localListener struct{ *net.UnixListener }

// localConn is a connection to the unix socket.
type localConn struct {
	*net.UnixConn
	uid, pid int
	// refusal is set if the peer is nobody's, whatever its uid.
	refusal error
}

func (l localListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptUnix()
	if err != nil {
		return nil, err
	}
	peer, err := peerOf(conn)
	if err != nil {
		return &localConn{UnixConn: conn, uid: -1, refusal: err}, nil //nolint:nilerr // an error here would end the server
	}
	local := &localConn{UnixConn: conn, uid: int(peer.Uid), pid: int(peer.Pid)}
	if mayBeSandboxed(local.pid) {
		local.refusal = errSandboxed
	}
	return local, nil
}

// describe returns the peer as the audit log has it.
func (c *localConn) describe() string { return fmt.Sprintf("uid=%d,pid=%d", c.uid, c.pid) }

// credentials returns a text that is the same for all of one account's connections.
func (c *localConn) credentials() string { return fmt.Sprint("uid ", c.uid) }

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(controlErr, err)
}

// mayBeSandboxed reports whether a process has both a pid namespace below this one and no_new_privs, or is gone.
//
// Every sandboxed job has both, whichever server runs it, and can shed neither. Such a job has its owner's uid, and could
// otherwise leave its sandbox by submitting a job with --here. The socket is also hidden from this server's own jobs,
// but that cover does not pass to the socket of a later start.
func mayBeSandboxed(pid int) bool {
	if pid == 0 { // it is outside this pid namespace, where no job of this server's is
		return false
	}
	theirs, err := readStatus(fmt.Sprint(pid))
	if err != nil {
		return true
	}
	return theirs["NoNewPrivs"] != "0" && pidDepth(theirs) != ownPidDepth()
}

var ownPidDepth = sync.OnceValue(func() int {
	status, _ := readStatus("self") // without /proc, every peer counts as gone
	return pidDepth(status)
})

func pidDepth(status map[string]string) int { return len(strings.Fields(status["NSpid"])) }

// readStatus returns the fields of a process's status file.
func readStatus(process string) (map[string]string, error) {
	text, err := os.ReadFile("/proc/" + process + "/status")
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields, err
}

// refusalPeriod is how often the audit log tells of the accounts that the socket does not let in. Any account can connect,
// so those must not be able to fill the disk.
const refusalPeriod = time.Minute

// refusedAccounts remembers which such accounts have been recorded lately. The zero value is ready to use.
type refusedAccounts struct {
	mu       sync.Mutex // guards the rest
	since    time.Time
	recorded map[int]bool // by uid
}

// mayAudit reports whether an account's refusal is to be recorded, and if so counts it.
func (r *refusedAccounts) mayAudit(uid int) bool {
	const mostInPeriod = 100 // one person may have many uids
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > refusalPeriod {
		r.since = time.Now()
		r.recorded = map[int]bool{}
	}
	if r.recorded[uid] || len(r.recorded) >= mostInPeriod {
		return false
	}
	r.recorded[uid] = true
	return true
}
