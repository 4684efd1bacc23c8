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

const connectTimeout = 10 * time.Second

// transport turns the failures of connections into errors that have the right code and say what to do.
type transport struct {
	address string
	tls     *tls.Config
	http    *http.Transport
	reached atomic.Bool // the server has answered at some time
}

func (t *transport) Do(request *http.Request) (*http.Response, error) {
	response, err := t.http.RoundTrip(request)
	if err != nil {
		return nil, t.explain(request.Context(), err)
	}
	response.Body = &body{response.Body, request, t}
	return response, nil
}

type body struct {
	io.ReadCloser
	request   *http.Request
	transport *transport
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) && b.request.Context().Err() == nil {
		err = b.transport.lost(err)
	}
	return n, err
}

// lost does not wrap its cause, which Connect would take for the end of the stream if it is an EOF.
func (t *transport) lost(cause error) error {
	return connect.NewError(connect.CodeUnavailable, fmt.Errorf("lost the connection to jobd at %s: %v", t.address, cause)) //nolint:errorlint // see above
}

func (t *transport) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" {
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%w at %s: %w", ErrUnreachable, t.address, network.Err))
	}
	problem := t.serverProblem(err)
	if problem == "" {
		problem = t.clientProblem(ctx)
	}
	if problem == "" {
		return t.lost(err)
	}
	return connect.NewError(connect.CodeUnauthenticated, errors.New(problem))
}

func (t *transport) serverProblem(err error) string {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fmt.Sprintf("what listens at %s does not speak TLS, so it is not jobd; check the port", t.address)
	}
	rejected, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return ""
	}
	advice := "use the ca.crt that came from this server"
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName {
		advice = "connect by one of those names, or give the server a certificate for this one"
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		advice = "check this machine's clock, or have the server's certificate renewed"
	}
	return fmt.Sprintf("the server at %s is not trusted: %s; %s", t.address, strings.TrimPrefix(rejected.Err.Error(), "x509: "), advice)
}

// clientProblem asks the server whether it accepts our certificate. In TLS 1.3 its refusal comes
// after the handshake, and a request that meets it may see only a closed connection.
func (t *transport) clientProblem(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	dialer := tls.Dialer{Config: t.tls.Clone()}
	dialer.Config.NextProtos = []string{"h2"} // an HTTP/2 server speaks first
	conn, err := dialer.DialContext(ctx, "tcp", t.address)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(connectTimeout))
	_, err = conn.Read(make([]byte, 1))
	alert, ok := errors.AsType[*net.OpError](err)
	if !ok || alert.Op != "remote error" {
		return ""
	}
	const advice = "get a new one from the server's admin (jobd certs issue), and install it with jobc login"
	if own, _ := t.tls.GetClientCertificate(nil); time.Now().After(own.Leaf.NotAfter) {
		return fmt.Sprintf("your certificate expired on %s; %s", own.Leaf.NotAfter.Format(time.DateOnly), advice)
	}
	return fmt.Sprintf("jobd at %s does not trust your certificate (%s); %s", t.address, strings.TrimPrefix(alert.Err.Error(), "tls: "), advice)
}
