// Package target describes the machines that remote jobs run on, and asks jobd-remote about them.
//
// It holds no client of SSH, WinRM or Docker. Those are linked into jobd-remote alone, so that a process which runs as
// root for other people never parses what such a machine sends.
package target

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
)

// Host is how to log in to a machine; see remote.Host.
type Host struct {
	Address        string
	User, Password string
	Key            []byte
	HostKeys       []string
	KnownHosts     string
	TLS            bool
	CA             []byte
	Dir            string
	Want           Platform
}

// Endpoint returns the address with a port.
func (h Host) Endpoint(usualPort string) string {
	if _, _, err := net.SplitHostPort(h.Address); err == nil {
		return h.Address
	}
	return net.JoinHostPort(strings.Trim(h.Address, "[]"), usualPort)
}

// Engine is how to reach a Docker Engine; see remote.Engine.
type Engine struct {
	Address       string
	CA, Cert, Key []byte
	Via           *Host
	Logins        []byte
	Want          Platform
}

// Platform is what a machine is, or must be. OS and Arch are as Go spells them.
type Platform struct{ OS, Arch, Shell string }

// ErrMismatch is the error for a machine that is not what was asked for.
var ErrMismatch = errors.New("the machine does not match")

// otherNames maps the names that uname and Windows use to Go's.
var otherNames = map[string]string{
	"x86_64":  "amd64",
	"x64":     "amd64",
	"aarch64": "arm64",
	"i386":    "386",
	"i686":    "386",
	"x86":     "386",
	"armv7l":  "arm",
	"armv6l":  "arm",
	"macos":   "darwin",
	"sunos":   "solaris",
	"pwsh":    "powershell",
}

// GoName returns Go's name for an OS or an architecture.
func GoName(name string) string {
	name = strings.ToLower(strings.TrimSpace(name))
	return cmp.Or(otherNames[name], name)
}

// Check returns an [ErrMismatch] unless found has all that p names.
func (p Platform) Check(found Platform) error {
	parts := []struct{ name, want, found string }{
		{"OS", p.OS, found.OS},
		{"architecture", p.Arch, found.Arch},
		{"shell", p.Shell, found.Shell},
	}
	for _, part := range parts {
		if part.want != "" && GoName(part.want) != GoName(part.found) {
			return fmt.Errorf("%w: its %s is %.40q, and not %s", ErrMismatch, part.name, GoName(part.found), GoName(part.want))
		}
	}
	return nil
}

func (p Platform) String() string { return GoName(p.OS) + "/" + GoName(p.Arch) }
