// Package pki keeps the authority that jobd makes for itself, in the state directory's certs/, and
// decides whose certificate still stands.
package pki

import (
	"encoding/pem"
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
// whether it made the admin's. Beside an authority that has no key here, as on most of a cluster's
// nodes, it makes nothing.
func (d Dir) Ensure(listenHost string) (madeAdmin bool, err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return false, err
	}
	if _, err := d.ensure("ca", func() (certs.Pair, error) { return certs.NewAuthority(authorityLifetime) }); err != nil {
		return false, err
	}
	if !d.hasKey() {
		return false, nil
	}
	issueServer := func() (certs.Pair, error) {
		b, err := d.IssueServer(LocalHosts(listenHost), Lifetime)
		return b.Pair, err
	}
	if _, err := d.ensure("server", issueServer); err != nil {
		return false, err
	}
	return d.ensure("client", func() (certs.Pair, error) {
		b, err := d.Issue(Admin, Lifetime)
		return b.Pair, err
	})
}

func (d Dir) hasKey() bool {
	_, err := os.Stat(d.path("ca.key"))
	return !errors.Is(err, fs.ErrNotExist)
}

// Install replaces the pair of that name, "server" or "client".
func (d Dir) Install(name string, pair certs.Pair) error {
	return pair.Save(d.path(name+".crt"), d.path(name+".key"))
}

// ensure installs the pair of a name, unless it exists.
func (d Dir) ensure(name string, issue func() (certs.Pair, error)) (made bool, err error) {
	if _, err := os.Stat(d.path(name + ".crt")); !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	pair, err := issue()
	if err != nil {
		return false, err
	}
	return true, d.Install(name, pair)
}

// authority returns the authority, and its certificate in PEM.
func (d Dir) authority() (*certs.Authority, []byte, error) {
	own, err := certs.Files{CA: d.path("ca.crt"), Cert: d.path("ca.crt"), Key: d.path("ca.key")}.Load()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("there is no authority in %s; the first jobd serve makes one, so start it or check --state-dir", d)
	}
	if err != nil {
		return nil, nil, err
	}
	// The file may hold other authorities too, in any order.
	err = errors.New("ca.crt holds no certificate in PEM")
	for block, rest := pem.Decode(own.CA); block != nil; block, rest = pem.Decode(rest) {
		var authority *certs.Authority
		authority, err = certs.LoadAuthority(certs.Pair{Cert: pem.EncodeToMemory(block), Key: own.Key})
		if err == nil {
			return authority, own.CA, nil
		}
	}
	return nil, nil, fmt.Errorf("the authority in %s: %w", d, err)
}

// LocalHosts returns the names and addresses by which this machine is likely to be reached.
func LocalHosts(listenHost string) []string {
	hostname, _ := os.Hostname()
	hosts := []string{"localhost", "127.0.0.1", "::1", hostname, listenHost}
	addresses, _ := net.InterfaceAddrs() // without them, the names still work
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			hosts = append(hosts, network.IP.String())
		}
	}
	return slices.DeleteFunc(hosts, func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() })
}

// SetAddress notes where the server listens, for local clients and for the bundles to come.
func (d Dir) SetAddress(address string) error {
	return os.WriteFile(d.path("address"), []byte(address+"\n"), 0o644)
}

// Issue makes a user's bundle.
func (d Dir) Issue(name string, lifetime time.Duration) (certs.Bundle, error) {
	return d.issue(func(a *certs.Authority) (certs.Pair, error) { return a.IssueClient(name, lifetime) })
}

// IssueServer makes a server's bundle.
func (d Dir) IssueServer(hosts []string, lifetime time.Duration) (certs.Bundle, error) {
	hosts = slices.Compact(slices.Sorted(slices.Values(hosts)))
	return d.issue(func(a *certs.Authority) (certs.Pair, error) { return a.IssueServer(hosts, lifetime) })
}

// issue signs a certificate, and records it before anyone has it, so that each can be revoked by its user's name.
func (d Dir) issue(sign func(*certs.Authority) (certs.Pair, error)) (b certs.Bundle, err error) {
	authority, ca, err := d.authority()
	if err != nil {
		return b, err
	}
	b.Pair, err = sign(authority)
	if err != nil {
		return b, err
	}
	made, err := certs.Parse(b.Cert)
	if err != nil {
		return b, err
	}
	b.CA = ca
	b.Address = d.publicAddress()
	return b, d.record(issuedDir, made[0])
}

// publicAddress returns the server's address as other machines reach it.
func (d Dir) publicAddress() string {
	var address string
	if data, err := os.ReadFile(d.path("address")); err == nil {
		_, _ = fmt.Sscan(string(data), &address)
	}
	host, port, err := net.SplitHostPort(address)
	if err == nil && net.ParseIP(host).IsUnspecified() {
		hostname, _ := os.Hostname()
		return net.JoinHostPort(hostname, port)
	}
	return address
}

// CheckAuthority says why nothing can be issued here.
func (d Dir) CheckAuthority() error {
	_, _, err := d.authority()
	return err
}
