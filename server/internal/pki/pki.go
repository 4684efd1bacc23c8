// Package pki keeps the authority that jobd makes for itself, in the state directory's certs/.
package pki

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jobd/jobd/certs"
)

const (
	// Admin is the user of the client certificate that the first start makes.
	Admin = "admin"
	// Lifetime is the default for client and server certificates.
	Lifetime = 2 * 365 * 24 * time.Hour

	authorityLifetime = 10 * Lifetime
)

// Dir is the directory of certificates. It is also the admin's bundle.
type Dir string

// In returns the Dir of a state directory.
func In(stateDir string) Dir { return Dir(filepath.Join(stateDir, "certs")) }

func (d Dir) path(name string) string { return filepath.Join(string(d), name) }

// ServerFiles returns where the server's own bundle is.
func (d Dir) ServerFiles() certs.Files {
	return certs.Files{CA: d.path("ca.crt"), Cert: d.path("server.crt"), Key: d.path("server.key")}
}

// Ensure makes whichever of the authority, the server's pair and the admin's is missing. It reports
// whether it made the admin's.
func (d Dir) Ensure(listenHost string) (madeAdmin bool, err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return false, err
	}
	if _, err := d.ensure("ca", func() (certs.Pair, error) { return certs.NewAuthority(authorityLifetime) }); err != nil {
		return false, err
	}
	authority, _, err := d.authority()
	if err != nil {
		return false, err
	}
	if _, err := d.ensure("server", func() (certs.Pair, error) { return authority.IssueServer(localHosts(listenHost), Lifetime) }); err != nil {
		return false, err
	}
	return d.ensure("client", func() (certs.Pair, error) { return authority.IssueClient(Admin, Lifetime) })
}

func (d Dir) ensure(name string, issue func() (certs.Pair, error)) (made bool, err error) {
	if _, err := os.Stat(d.path(name + ".crt")); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	pair, err := issue()
	if err != nil {
		return false, err
	}
	return true, pair.Save(d.path(name+".crt"), d.path(name+".key"))
}

// authority returns the authority, and its certificate in PEM.
func (d Dir) authority() (*certs.Authority, []byte, error) {
	own, err := certs.Files{CA: d.path("ca.crt"), Cert: d.path("ca.crt"), Key: d.path("ca.key")}.Load()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("there is no authority in %s; the first jobd serve makes one, so start it or check --state-dir", d)
	} else if err != nil {
		return nil, nil, err
	}
	authority, err := certs.LoadAuthority(own.Pair)
	if err != nil {
		return nil, nil, fmt.Errorf("the authority in %s: %w", d, err)
	}
	return authority, own.CA, nil
}

// localHosts returns the names and addresses by which this machine is likely to be reached.
func localHosts(listenHost string) []string {
	hostname, _ := os.Hostname()
	hosts := []string{"localhost", "127.0.0.1", "::1", hostname, listenHost}
	addresses, _ := net.InterfaceAddrs() // without them, the names still work
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	hosts = slices.DeleteFunc(hosts, func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() })
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// SetAddress notes where the server listens, for local clients and for the bundles to come.
func (d Dir) SetAddress(address string) error {
	return os.WriteFile(d.path("address"), []byte(address+"\n"), 0o644)
}

// Issue makes a user's bundle.
func (d Dir) Issue(name string, lifetime time.Duration) (b certs.Bundle, err error) {
	authority, ca, err := d.authority()
	if err != nil {
		return b, err
	}
	if b.Pair, err = authority.IssueClient(name, lifetime); err != nil {
		return b, err
	}
	b.CA, b.Address = ca, d.publicAddress()
	return b, nil
}

func (d Dir) publicAddress() string {
	var address string
	if data, err := os.ReadFile(d.path("address")); err == nil {
		_, _ = fmt.Sscan(string(data), &address)
	}
	if host, port, err := net.SplitHostPort(address); err == nil && net.ParseIP(host).IsUnspecified() {
		hostname, _ := os.Hostname()
		return net.JoinHostPort(hostname, port)
	}
	return address
}
