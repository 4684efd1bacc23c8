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

// Reach returns the runtime of a remote pool, for its own machine or for the instance that info describes. It calls
// the machine only to fetch an engine's certificates, or to learn a host key that it is to trust if hostKey is empty.
func Reach(ctx context.Context, pool config.Pool, info provider.ConnectInfo, hostKey string) (Machine, error) {
	r := pool.Remote
	credentials, err := ReadCredentials(r)
	if err != nil {
		return Machine{}, err
	}
	if pool.Fleet != nil && info.Address == "" {
		return Machine{}, errors.New("its provider has given no address")
	}
	protocol := cmp.Or(info.Protocol, r.Protocol)
	if !config.CanReach(pool.Runtime, protocol) {
		return Machine{}, fmt.Errorf("%w: its protocol is %.40q, and the pool's runtime is %s", remote.ErrMismatch, protocol, pool.Runtime)
	}
	host := withInstance(credentials.host, info)
	host.Address = cmp.Or(info.Address, r.Address)
	host.TLS = protocol == provider.WinRMHTTPS
	m := Machine{Address: cmp.Or(host.Address, r.Engine)}

	logsInBySSH := protocol == provider.SSH && r.CertsDir == ""
	if logsInBySSH && r.TrustFirstKey && len(info.HostKeys) == 0 {
		m.HostKey = hostKey
		if hostKey == "" {
			m.HostKey, err = remote.ScanHostKey(ctx, host.Address)
			if err != nil {
				return m, err
			}
		}
		host.HostKeys = append(host.HostKeys, m.HostKey)
	}

	terms := r.Terms()
	terms.Arch = cmp.Or(terms.Arch, info.Arch)
	if pool.Runtime == config.Docker {
		// The OS stays the pool's own, which its jobs were admitted for.
		err = reachEngine(ctx, r, &credentials.engine, host, protocol)
		m.Runtime = remote.Docker(credentials.engine, terms)
		return m, err
	}
	terms.OS = cmp.Or(terms.OS, info.OS)
	if pool.Runtime == config.SSH {
		m.Runtime = remote.SSH(host, terms)
	} else {
		m.Runtime = remote.WinRM(host, terms)
	}
	return m, nil
}

// withInstance lays the credentials that a provider gives for an instance over the pool's own.
func withInstance(host remote.Host, info provider.ConnectInfo) remote.Host {
	host.User = cmp.Or(info.User, host.User)
	host.Password = cmp.Or(string(info.Password), host.Password)
	host.Key = []byte(cmp.Or(string(info.Key), string(host.Key)))
	host.CA = []byte(cmp.Or(info.CA, string(host.CA)))
	host.HostKeys = slices.Concat(info.HostKeys, host.HostKeys)
	return host
}

// reachEngine completes the way to the engine on a host: through an SSH tunnel, or by TLS with certificates that may
// have to be fetched from that host.
func reachEngine(ctx context.Context, r *config.Remote, engine *remote.Engine, host remote.Host, protocol string) (err error) {
	hasCerts := r.CertsDir != "" || r.RemoteCertsDir != ""
	switch {
	case host.Address == "":
		return nil
	case !hasCerts && protocol != provider.SSH:
		return fmt.Errorf("%w: its protocol is %s, which cannot tunnel to an engine; give the pool remote_certs_dir", remote.ErrMismatch, protocol)
	case !hasCerts:
		engine.Address = cmp.Or(r.Engine, "unix:///var/run/docker.sock")
		engine.Via = &host
		return nil
	}

	// An engine that is given as a port alone is on the host.
	engineHost, port, err := net.SplitHostPort(cmp.Or(r.Engine, ":2376"))
	if err == nil && engineHost == "" {
		engine.Address = net.JoinHostPort(withoutPort(host.Address), port)
	}
	if r.RemoteCertsDir == "" {
		return nil
	}
	readFile := remote.ReadFileByWinRM
	if protocol == provider.SSH {
		readFile = remote.ReadFileBySSH
	}
	for name, into := range engineFiles(engine) {
		*into, err = readFile(ctx, host, r.RemoteCertsDir+"/"+name)
		if err != nil {
			return err
		}
	}
	return nil
}

func withoutPort(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return strings.Trim(address, "[]")
}
