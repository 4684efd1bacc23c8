package overssh

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

// Silence is how long a link may carry nothing, though it is asked to, before it counts as broken.
const Silence = 20 * time.Second

// Dial logs in. An error that another try may mend is [remote.Broken]. The client closes itself after a silence.
func Dial(ctx context.Context, host target.Host, silence time.Duration) (*ssh.Client, error) {
	address := host.Endpoint("22")
	config, err := clientConfig(host, address)
	if err != nil {
		return nil, err
	}
	var refusal atomic.Pointer[error]
	verify := config.HostKeyCallback
	config.HostKeyCallback = func(name string, remote net.Addr, key ssh.PublicKey) error {
		err := verify(name, remote, key)
		if err != nil {
			refusal.Store(&err)
		}
		return err
	}
	client, err := handshake(ctx, address, config, silence)
	_, unknownKind := errors.AsType[*ssh.AlgorithmNegotiationError](err)
	switch {
	case refusal.Load() != nil:
		return nil, *refusal.Load()
	case unknownKind:
		return nil, fmt.Errorf("%s has no key of a kind that is listed for it, or no cipher in common: %w", address, err)
	case err != nil && strings.Contains(err.Error(), "unable to authenticate"): // the library gives this error no type
		return nil, fmt.Errorf("%s refused the key or password of %s", address, host.User)
	case err != nil:
		return nil, remote.Broken(err)
	}
	go keepAlive(client, silence/3)
	return client, nil
}

// keepAlive sends a request in each period, until the connection is closed.
func keepAlive(client *ssh.Client, period time.Duration) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = client.Wait() // its users see why
	}()
	ticks := time.Tick(period)
	for {
		select {
		case <-ticks:
			_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil) // any answer will do
		case <-closed:
			return
		}
	}
}

func handshake(ctx context.Context, address string, config *ssh.ClientConfig, silence time.Duration) (*ssh.Client, error) {
	socket, err := (&net.Dialer{Timeout: silence}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	conn, channels, requests, err := ssh.NewClientConn(deadlineConn{socket, silence}, address, config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(conn, channels, requests), nil
}

// deadlineConn closes itself when nothing has come for a while.
type deadlineConn struct {
	net.Conn
	silence time.Duration
}

func (w deadlineConn) Read(into []byte) (int, error) {
	_ = w.SetReadDeadline(time.Now().Add(w.silence)) // if it is closed, the read says so
	n, err := w.Conn.Read(into)
	if err != nil { // closing also ends a write that hangs
		_ = w.Close()
	}
	return n, err
}

// clientConfig returns how to log in to a host, and how to check its key.
func clientConfig(host target.Host, address string) (_ *ssh.ClientConfig, err error) {
	config := &ssh.ClientConfig{User: host.User}
	if len(host.Key) > 0 {
		signer, err := ssh.ParsePrivateKey(bytes.TrimPrefix(host.Key, []byte("\ufeff")))
		if err != nil {
			return nil, fmt.Errorf("the private key cannot be used: %w", err)
		}
		config.Auth = append(config.Auth, ssh.PublicKeys(signer))
	}
	if host.Password != "" { // macOS and FreeBSD take a password only as the answer to a prompt
		config.Auth = append(config.Auth, ssh.Password(host.Password), ssh.KeyboardInteractive(func(_, _ string, questions []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{host.Password}, len(questions)), nil
		}))
	}
	if host.User == "" || config.Auth == nil {
		return nil, errors.New("a login needs a user, and a key or a password")
	}
	config.HostKeyCallback, config.HostKeyAlgorithms, err = verifier(host, address)
	return config, err
}
