package docker

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/remote/overssh"
	"github.com/jobd/jobd/worker/internal/target"
)

// dialer makes connections whose Read gives io.EOF only if the engine itself has closed them.
type dialer struct {
	network, address string
	tls              *tls.Config // nil for a socket
	via              *target.Host
	silence          time.Duration

	loggingIn sync.Mutex
	mu        sync.Mutex // guards the rest
	tunnel    *ssh.Client
	open      map[*wire]bool
}

// dialError says that no request was sent. It hides its cause's type, or the client would reword it.
type dialError struct {
	cause   error
	lasting bool // another try would not mend it
}

func (e dialError) Error() string { return e.cause.Error() }

var errCut = errors.New("the connection was cut")

// newDialer returns a dialer for an engine's unix socket, or for its TCP port with TLS.
func newDialer(t target.Engine, silence time.Duration) (_ *dialer, err error) {
	d := &dialer{network: "unix", via: t.Via, silence: silence, open: map[*wire]bool{}}
	path, isSocket := strings.CutPrefix(t.Address, "unix://")
	if isSocket && strings.HasPrefix(path, "/") {
		d.address = path
		return d, nil
	}
	onlyPort := strings.HasPrefix(t.Address, ":") && net.ParseIP(t.Address) == nil
	if t.Address == "" || onlyPort || strings.ContainsAny(t.Address, "/@") {
		return nil, errors.New("the engine's address must be unix:///PATH, HOST or HOST:PORT")
	}
	d.network = "tcp"
	d.address = target.Host{Address: t.Address}.Endpoint("2376")
	host, _, _ := net.SplitHostPort(d.address)
	d.tls, err = tlsConfig(t, host)
	return d, err
}

// tlsConfig returns the mutual TLS that an engine on TCP must have.
func tlsConfig(t target.Engine, host string) (*tls.Config, error) {
	plain := func(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }
	authorities := x509.NewCertPool()
	if len(t.CA) == 0 || len(t.Cert) == 0 || len(t.Key) == 0 {
		return nil, errors.New("an engine on TCP needs TLS: give its CA, and a client's certificate and key")
	}
	if !authorities.AppendCertsFromPEM(plain(t.CA)) {
		return nil, errors.New("the engine's CA is not a certificate in PEM")
	}
	own, err := tls.X509KeyPair(plain(t.Cert), plain(t.Key))
	if err != nil {
		return nil, fmt.Errorf("the client's certificate and key cannot be used: %w", err)
	}
	return &tls.Config{
		ServerName:         host,
		Certificates:       []tls.Certificate{own},
		InsecureSkipVerify: true, // VerifyConnection replaces the usual check
		VerifyConnection:   func(c tls.ConnectionState) error { return verify(c.PeerCertificates, authorities, host) },
	}, nil
}

// verify checks the engine's certificate. It lets localhost stand for an IP address, which a machine seldom knows when
// its certificate is made.
func verify(chain []*x509.Certificate, authorities *x509.CertPool, host string) error {
	options := x509.VerifyOptions{DNSName: host, Roots: authorities, Intermediates: x509.NewCertPool()}
	for _, link := range chain[1:] {
		options.Intermediates.AddCert(link)
	}
	if net.ParseIP(host) != nil && chain[0].VerifyHostname("localhost") == nil {
		options.DNSName = "localhost"
	}
	if _, err := chain[0].Verify(options); err != nil {
		return dialError{fmt.Errorf("the engine's certificate is not trusted: %w", err), true}
	}
	return nil
}

// dial opens a connection to the engine. Its error says whether another try could succeed.
func (d *dialer) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, d.silence)
	defer cancel()
	w, err := d.connect(ctx)
	if err == nil && d.tls == nil {
		return w, nil
	}
	if err == nil {
		secured := tls.Client(w, d.tls)
		err = secured.HandshakeContext(ctx)
		if err == nil {
			return secured, nil
		}
		_ = w.Close()
	}
	if known, ok := errors.AsType[dialError](err); ok {
		return nil, known
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	channel, _ := errors.AsType[*ssh.OpenChannelError](err)
	prohibited := channel != nil && channel.Reason == ssh.Prohibited
	return nil, dialError{cause: err, lasting: notTLS || prohibited || isAlert(err)}
}

// isAlert reports whether the other side of a TLS connection has refused us.
func isAlert(err error) bool {
	return strings.Contains(err.Error(), "remote error: tls: ") // package tls gives this error no type
}

// connect opens a connection to the engine, directly or through the SSH tunnel.
func (d *dialer) connect(ctx context.Context) (*wire, error) {
	w := &wire{dialer: d}
	var err error
	if d.via == nil {
		probes := net.KeepAliveConfig{Enable: true, Idle: d.silence, Interval: d.silence / 2, Count: 4}
		w.Conn, err = (&net.Dialer{KeepAliveConfig: probes}).DialContext(ctx, d.network, d.address)
		if err != nil {
			return nil, err
		}
	} else {
		w.tunnel, err = d.login(ctx)
		if err != nil {
			return nil, err
		}
		w.Conn, err = w.tunnel.DialContext(ctx, d.network, d.address)
		if err != nil {
			return nil, fmt.Errorf("%s cannot be reached from %s: %w", d.address, d.via.Address, err)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open[w] = true
	return w, nil
}

// login returns the SSH connection that leads to the engine, and makes a new one if that has died.
func (d *dialer) login(ctx context.Context) (*ssh.Client, error) {
	d.loggingIn.Lock()
	defer d.loggingIn.Unlock()
	d.mu.Lock()
	tunnel := d.tunnel
	d.mu.Unlock()
	if tunnel != nil && alive(tunnel) {
		return tunnel, nil
	}
	tunnel, err := overssh.Dial(ctx, *d.via, d.silence)
	if err != nil {
		return nil, dialError{err, !remote.IsBroken(err)}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tunnel = tunnel
	return tunnel, nil
}

func alive(tunnel *ssh.Client) bool {
	_, _, err := tunnel.SendRequest("keepalive@openssh.com", true, nil)
	return err == nil
}

// cut closes every connection.
func (d *dialer) cut() {
	d.mu.Lock()
	tunnel := d.tunnel
	open := d.open
	d.tunnel = nil
	d.open = map[*wire]bool{}
	d.mu.Unlock()
	if tunnel != nil {
		_ = tunnel.Close()
	}
	for w := range open {
		_ = w.Close()
	}
}

// wire is a connection, beneath any TLS.
type wire struct {
	net.Conn
	dialer *dialer
	tunnel *ssh.Client
}

func (w *wire) Read(into []byte) (int, error) {
	n, err := w.Conn.Read(into)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	// An engine that closes TLS says so first, so this layer sees an end only if the connection was cut.
	if w.dialer.tls != nil {
		return n, errCut
	}
	if w.tunnel != nil && !alive(w.tunnel) {
		return n, errCut
	}
	return n, err
}

func (w *wire) CloseWrite() error { return w.Conn.(interface{ CloseWrite() error }).CloseWrite() }

func (w *wire) Close() error {
	w.dialer.mu.Lock()
	delete(w.dialer.open, w)
	w.dialer.mu.Unlock()
	return w.Conn.Close()
}
