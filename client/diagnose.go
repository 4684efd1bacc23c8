package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"connectrpc.com/connect"
)

// diagnose returns the error to report for a request that failed at an address.
func (t *transport) diagnose(ctx context.Context, address string, err error, connected bool) error {
	network, ok := errors.AsType[*net.OpError](err)
	if ok && network.Op == "dial" {
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%w at %s: %w", ErrUnreachable, address, network.Err))
	}
	timeout, ok := errors.AsType[net.Error](err)
	if ok && timeout.Timeout() && !connected {
		return connect.NewError(connect.CodeUnavailable, fmt.Errorf("%w at %s: it does not answer the handshake", ErrUnreachable, address))
	}
	problem := serverCertProblem(address, err)
	if problem == "" && t.tls != nil {
		problem = t.clientCertProblem(ctx, address)
	}
	if problem == "" {
		return connectionLost(address, err)
	}
	return connect.NewError(connect.CodeUnauthenticated, errors.New(problem))
}

// connectionLost does not wrap its cause, because Connect would take a wrapped EOF for the end of the stream.
func connectionLost(address string, cause error) error {
	return connect.NewError(connect.CodeUnavailable, fmt.Errorf("lost the connection to jobd at %s: %v", address, cause)) //nolint:errorlint // see above
}

// serverCertProblem says why the client does not trust the server, if that is what err is about.
func serverCertProblem(address string, err error) string {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fmt.Sprintf("what listens at %s does not speak TLS, so it is not jobd; check the port", address)
	}
	rejected, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return ""
	}
	_, wrongName := errors.AsType[x509.HostnameError](err)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	advice := "use the ca.crt that came from this server"
	switch {
	case wrongName:
		advice = "connect by one of those names, or give the server a certificate for this one"
	case isInvalid && invalid.Reason == x509.Expired:
		advice = "check this machine's clock, or have the server's certificate renewed"
	}
	cause := strings.TrimPrefix(rejected.Err.Error(), "x509: ")
	return fmt.Sprintf("the server at %s is not trusted: %s; %s", address, cause, advice)
}

// clientCertProblem connects again, to learn whether the server refuses the client's certificate. In TLS 1.3 that
// refusal comes after the handshake, so the request that met it may have seen only a closed connection.
func (t *transport) clientCertProblem(ctx context.Context, address string) string {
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
	own, _ := t.tls.GetClientCertificate(nil)
	if time.Now().After(own.Leaf.NotAfter) {
		return fmt.Sprintf("your certificate expired on %s; %s", own.Leaf.NotAfter.Format(time.DateOnly), advice)
	}
	cause := strings.TrimPrefix(alert.Err.Error(), "tls: ")
	return fmt.Sprintf("jobd at %s does not trust your certificate (%s); %s", address, cause, advice)
}

// combineFailures returns the error for a request that no address took. The request is worth repeating if any of its
// tries is.
func combineFailures(failures []error) error {
	if len(failures) == 1 {
		return failures[0]
	}
	code := connect.CodeOf(failures[0])
	var causes joinedErrors
	for _, failure := range failures {
		causes = append(causes, errors.Unwrap(failure))
		if connect.CodeOf(failure) == connect.CodeUnavailable {
			code = connect.CodeUnavailable
		}
	}
	return connect.NewError(code, causes)
}

// joinedErrors is like the result of [errors.Join], but its text is one line.
type joinedErrors []error

func (j joinedErrors) Unwrap() []error { return j }

func (j joinedErrors) Error() string {
	return strings.ReplaceAll(errors.Join(j...).Error(), "\n", "; ")
}
