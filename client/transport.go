package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
)

// ErrUnreachable is wrapped by the error of a call that got no connection, and so had no effect.
var ErrUnreachable = errors.New("cannot connect to jobd")

const (
	connectTimeout = 10 * time.Second
	// failoverTimeout takes its place, and that of the longer waits for a sign of life, if there are other addresses to try.
	failoverTimeout = 3 * time.Second
)

// transport turns the failures of connections into errors that have the right code and say what to do.
type transport struct {
	addresses []string
	turn      atomic.Int64 // picks the current one
	timeout   time.Duration
	tls       *tls.Config
	http      *http.Transport
	reached   atomic.Bool // the server has answered at some time
}

type body struct {
	io.ReadCloser
	request   *http.Request
	transport *transport
	turn      int64
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && b.request.Context().Err() == nil {
		b.transport.moveOn(b.turn)
		err = lost(b.transport.address(b.turn), err)
	}
	return n, err
}

// lost does not wrap its cause, which Connect would take for the end of the stream if it is an EOF.
func lost(address string, cause error) error {
	return connect.NewError(connect.CodeUnavailable, fmt.Errorf("lost the connection to jobd at %s: %v", address, cause)) //nolint:errorlint // see above
}

func (t *transport) explain(ctx context.Context, turn int64, err error, connected bool) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	t.moveOn(turn)
	address := t.address(turn)
	network, ok := errors.AsType[*net.OpError](err)
	if ok && network.Op == "dial" {
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%w at %s: %w", ErrUnreachable, address, network.Err))
	}
	timeout, ok := errors.AsType[net.Error](err)
	if ok && timeout.Timeout() && !connected {
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%w at %s: it does not answer the handshake", ErrUnreachable, address))
	}
	problem := serverProblem(address, err)
	if problem == "" {
		problem = t.clientProblem(ctx, address)
	}
	if problem == "" {
		return lost(address, err)
	}
	return connect.NewError(connect.CodeUnauthenticated, errors.New(problem))
}

func serverProblem(address string, err error) string {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fmt.Sprintf("what listens at %s does not speak TLS, so it is not jobd; check the port", address)
	}
	rejected, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return ""
	}
	advice := "use the ca.crt that came from this server"
	_, wrongName := errors.AsType[x509.HostnameError](err)
	if wrongName {
		advice = "connect by one of those names, or give the server a certificate for this one"
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		advice = "check this machine's clock, or have the server's certificate renewed"
	}
	return fmt.Sprintf("the server at %s is not trusted: %s; %s", address, strings.TrimPrefix(rejected.Err.Error(), "x509: "), advice)
}

// clientProblem asks the server whether it accepts our certificate. In TLS 1.3 its refusal comes
// after the handshake, and a request that meets it may see only a closed connection.
func (t *transport) clientProblem(ctx context.Context, address string) string {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	dialer := tls.Dialer{Config: t.tls.Clone()}
	dialer.Config.NextProtos = []string{"h2"} // an HTTP/2 server speaks first
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(t.timeout))
	_, err = conn.Read(make([]byte, 1))
	alert, ok := errors.AsType[*net.OpError](err)
	if !ok || alert.Op != "remote error" {
		return ""
	}
	const advice = "get a new one from the server's admin (jobd certs issue), and install it with jobc login"
	if own, _ := t.tls.GetClientCertificate(nil); time.Now().After(own.Leaf.NotAfter) {
		return fmt.Sprintf("your certificate expired on %s; %s", own.Leaf.NotAfter.Format(time.DateOnly), advice)
	}
	return fmt.Sprintf("jobd at %s does not trust your certificate (%s); %s", address, strings.TrimPrefix(alert.Err.Error(), "tls: "), advice)
}
