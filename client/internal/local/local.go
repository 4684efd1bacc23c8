// Package local is what a client needs of the machine that it shares with jobd: the unix socket, the user's own server,
// and the surroundings that a job with --here takes over. The client package and jobc call it.
//
// jobd runs only on Linux, so elsewhere nothing here finds or starts a server.
package local

import (
	"net"
	"os"
	"strings"
	"unicode/utf8"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// SystemSocket is that of the server which root runs.
const SystemSocket = "/run/jobd/jobd.sock"

// SocketName is that of any other server's socket, in its state directory.
const SocketName = "jobd.sock"

// Conn is a connection to a server's socket.
type Conn struct {
	net.Conn
	// ServerPID is 0 if the server is in another pid namespace.
	ServerPID int
}

// DialError marks the cause of a failed connection as one to a socket, and not to a port.
type DialError struct{ Cause error }

func (e *DialError) Error() string { return e.Cause.Error() }
func (e *DialError) Unwrap() error { return e.Cause }

// Capture returns this process's variables, umask, group and resource limits.
func Capture() *jobv1.Here {
	here := &jobv1.Here{Variables: map[string]string{}}
	for _, variable := range os.Environ() {
		name, value, hasValue := strings.Cut(variable, "=")
		switch {
		case name == "" || !hasValue: // no program could look it up
		case utf8.ValidString(variable):
			here.Variables[name] = value
		default:
			here.RawVariables = append(here.RawVariables, []byte(variable))
		}
	}
	captureProcess(here)
	return here
}
