package runtimes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/provider"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/remote"
)

// Machine is a remote runtime for one machine.
type Machine struct {
	worker.Runtime
	Address string
	// HostKey is the one that is trusted for having been shown first, if any is.
	HostKey string
}

// Credentials are the files of a remote pool's, as they were when they were read.
type Credentials struct {
	host   remote.Host
	engine remote.Engine
}

// ReadCredentials refuses a secret that any account, and so any job of this host's, can read.
func ReadCredentials(r *config.Remote) (c Credentials, err error) {
	for _, path := range r.Secrets() {
		info, err := os.Stat(path)
		if err == nil && info.Mode()&0o004 != 0 {
			return c, fmt.Errorf("any account can read %s; run chmod 600 on it", path)
		}
	}
	read := func(path string) []byte {
		if path == "" || err != nil {
			return nil
		}
		var data []byte
		data, err = os.ReadFile(path)
		if err == nil {
			data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
		}
		return data
	}
	c.host = remote.Host{
		User:       r.User,
		Key:        read(r.KeyFile),
		Password:   strings.TrimRight(string(read(r.PasswordFile)), "\r\n"),
		HostKeys:   r.HostKeys,
		KnownHosts: r.KnownHosts,
		CA:         read(r.CAFile),
		Dir:        r.Dir,
	}
	c.engine = remote.Engine{Address: r.Engine, Logins: read(r.LoginsFile)}
	read(r.KnownHosts)
	if r.CertsDir != "" {
		for name, into := range engineFiles(&c.engine) {
			*into = read(filepath.Join(r.CertsDir, name))
		}
	}
	return c, err
}

func engineFiles(e *remote.Engine) map[string]*[]byte {
	return map[string]*[]byte{"ca.pem": &e.CA, "cert.pem": &e.Cert, "key.pem": &e.Key}
}

// Reach returns the runtime of a remote pool, for its own machine or for the instance that info tells of.
// It calls that only to fetch an engine's files, or for a host key if it is to trust one and has no hostKey.
func Reach(ctx context.Context, pool config.Pool, info provider.ConnectInfo, hostKey string) (m Machine, _ error) {
	r := pool.Remote
	credentials, err := ReadCredentials(r)
	if err != nil {
		return m, err
	}
	host := credentials.host
	terms := r.Terms()
	protocol := cmp.Or(info.Protocol, r.Protocol)
	host.Address = cmp.Or(info.Address, r.Address)
	host.User = cmp.Or(info.User, host.User)
	host.TLS = protocol == provider.WinRMHTTPS
	host.Password = cmp.Or(string(info.Password), host.Password)
	host.Key = []byte(cmp.Or(string(info.Key), string(host.Key)))
	host.CA = []byte(cmp.Or(info.CA, string(host.CA)))
	host.HostKeys = slices.Concat(info.HostKeys, host.HostKeys)
	m.Address = host.Address
	terms.Arch = cmp.Or(terms.Arch, info.Arch)
	if pool.Runtime != config.Docker { // whose jobs were admitted for the pool's
		terms.OS = cmp.Or(terms.OS, info.OS)
	}
	overSSH := protocol == provider.SSH
	switch {
	case pool.Fleet != nil && info.Address == "":
		return m, errors.New("its provider has given no address")
	case !overSSH && !host.TLS && protocol != provider.WinRM, pool.Runtime != config.Docker && overSSH != (pool.Runtime == config.SSH):
		return m, fmt.Errorf("%w: its protocol is %.40q, and the pool's runtime is %s", remote.ErrMismatch, protocol, pool.Runtime)
	case overSSH && r.TrustFirstKey && len(info.HostKeys) == 0 && r.CertsDir == "":
		m.HostKey = hostKey
		if hostKey == "" {
			m.HostKey, err = remote.ScanHostKey(ctx, host.Address)
		}
		host.HostKeys = append(host.HostKeys, m.HostKey)
	}
	switch {
	case err != nil:
	case pool.Runtime == config.SSH:
		m.Runtime = remote.SSH(host, terms)
	case pool.Runtime == config.WinRM:
		m.Runtime = remote.WinRM(host, terms)
	default:
		err = reachEngine(ctx, r, &credentials.engine, host, protocol)
		m.Runtime = remote.Docker(credentials.engine, terms)
		m.Address = cmp.Or(host.Address, r.Engine)
	}
	return m, err
}

func reachEngine(ctx context.Context, r *config.Remote, engine *remote.Engine, host remote.Host, protocol string) (err error) {
	fetch := remote.ReadFileByWinRM
	if protocol == provider.SSH {
		fetch = remote.ReadFileBySSH
	}
	switch {
	case host.Address == "":
		return nil
	case r.CertsDir == "" && r.RemoteCertsDir == "" && protocol != provider.SSH:
		return fmt.Errorf("%w: its protocol is %s, which cannot tunnel to an engine; give the pool remote_certs_dir", remote.ErrMismatch, protocol)
	case r.CertsDir == "" && r.RemoteCertsDir == "":
		engine.Address = cmp.Or(r.Engine, "unix:///var/run/docker.sock")
		engine.Via = &host
		return nil
	}
	name := host.Address
	if alone, _, err := net.SplitHostPort(name); err == nil {
		name = alone
	}
	if other, port, err := net.SplitHostPort(cmp.Or(r.Engine, ":2376")); err == nil && other == "" {
		engine.Address = net.JoinHostPort(strings.Trim(name, "[]"), port)
	}
	for file, into := range engineFiles(engine) {
		if r.RemoteCertsDir != "" && err == nil {
			*into, err = fetch(ctx, host, r.RemoteCertsDir+"/"+file)
		}
	}
	return err
}
