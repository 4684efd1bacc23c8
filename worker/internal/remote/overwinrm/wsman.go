package overwinrm

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/xml"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/masterzen/winrm"
	"github.com/masterzen/winrm/soap"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

const (
	// maxEnvelope is the least that any release of Windows allows by default.
	maxEnvelope = 150 << 10
	dialTimeout = 15 * time.Second
)

var errLoggedOut = errors.New("the login was not kept")

// service posts messages to a host, one at a time. Of the library it takes the NTLM transport, which seals
// each request and accepts only sealed responses. Its shells heed no context and cannot outlast a connection.
type service struct {
	host target.Host

	conn      *boundedConn // nil until the next post connects
	client    *winrm.Client
	transport *winrm.ClientNTLM
}

// boundedConn holds the library to what one post needs.
type boundedConn struct {
	net.Conn
	left     atomic.Int64 // bytes of response, all of which it reads into memory
	requests atomic.Int64 // after a 401 it would try again, and take a second one's body unsealed
}

func (c *boundedConn) Write(data []byte) (int, error) {
	if bytes.HasPrefix(data, []byte("POST /")) && c.requests.Add(-1) < 0 {
		return 0, errLoggedOut
	}
	return c.Conn.Write(data)
}

func (c *boundedConn) Read(into []byte) (int, error) {
	n, err := c.Conn.Read(into)
	if c.left.Add(-int64(n)) < 0 {
		return 0, errors.New("the response is longer than WinRM allows")
	}
	return n, err
}

func (s *service) endpoint() (scheme, address string) {
	if s.host.TLS {
		return "https", s.host.Endpoint("5986")
	}
	return "http", s.host.Endpoint("5985")
}

func (s *service) url() string {
	scheme, address := s.endpoint()
	return scheme + "://" + address + "/wsman"
}

// dial opens a connection to the machine, with TLS if its settings have that.
func (s *service) dial(ctx context.Context) (net.Conn, error) {
	_, address := s.endpoint()
	dialer := &net.Dialer{Timeout: dialTimeout}
	config := &tls.Config{}
	if !s.host.TLS {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		return conn, remote.Broken(err)
	}
	if len(s.host.CA) > 0 {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(s.host.CA) {
			return nil, errors.New("its CA holds no certificate in PEM")
		}
	}
	conn, err := (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", address)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, fmt.Errorf("its certificate is not trusted; give the CA that issued it, and an address that it names: %w", err)
	}
	return conn, remote.Broken(err)
}

// connect makes a client that uses one new connection, and no other.
func (s *service) connect(ctx context.Context) error {
	if s.host.User == "" || s.host.Password == "" {
		return errors.New("WinRM needs a user and a password")
	}
	conn, err := s.dial(ctx)
	if err != nil {
		return err
	}
	bounded := &boundedConn{Conn: conn}
	used := new(atomic.Bool)
	bounded.requests.Store(2) // for the login
	// A login lasts as long as its connection, so the library must not move to another.
	s.conn = bounded
	s.transport = winrm.NewClientNTLMWithDial(func(string, string) (net.Conn, error) {
		if used.Swap(true) {
			return nil, errLoggedOut
		}
		return bounded, nil
	})
	// The library would take a proxy from the environment for any other name.
	s.client, err = winrm.NewClientWithParameters(&winrm.Endpoint{Host: "localhost", Port: 5985}, s.host.User, s.host.Password,
		&winrm.Parameters{TransportDecorator: func() winrm.Transporter { return s.transport }})
	return err
}

func (s *service) hangUp() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

// response has the fields of each kind of response that is asked for.
type response struct {
	Fault   *fault `xml:"Fault"`
	ShellID string `xml:"Shell>ShellId"`
	Created string `xml:"ResourceCreated>ReferenceParameters>SelectorSet>Selector"`
	Command string `xml:"CommandResponse>CommandId"`
	Streams []struct {
		Name string `xml:"Name,attr"`
		Data string `xml:",chardata"`
	} `xml:"ReceiveResponse>Stream"`
	State struct {
		Name string `xml:"State,attr"`
	} `xml:"ReceiveResponse>CommandState"`
}

// fault is a SOAP fault: an error that the service answers with.
type fault struct {
	Code   string `xml:"Code>Subcode>Value"`
	Reason string `xml:"Reason>Text"`
}

func (f *fault) Error() string {
	return fmt.Sprintf("WinRM said %.300q", strings.TrimSpace(cmp.Or(f.Reason, f.Code)))
}

func isFault(err error, code string) bool {
	f, ok := errors.AsType[*fault](err)
	return ok && strings.HasSuffix(f.Code, ":"+code)
}

// request makes a message for the service at a URL.
type request func(url string, _ *winrm.Parameters) *soap.SoapMessage

// post gives the service the timeout to answer in, and the link as long again.
func (s *service) post(ctx context.Context, timeout time.Duration, build request) (*response, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*timeout)
	defer cancel()
	if s.conn == nil {
		if err := s.connect(ctx); err != nil {
			s.hangUp()
			return nil, err
		}
	}
	conn := s.conn
	conn.requests.Add(1)
	conn.left.Store(maxEnvelope + 16<<10)
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	text, err := s.exchange(build(s.url(), winrm.NewParameters(duration(timeout), "en-US", maxEnvelope)))
	if !keep() {
		err = remote.Broken(fmt.Errorf("WinRM did not answer within %v", 2*timeout))
	}
	if err != nil {
		s.hangUp()
		return nil, err
	}
	var envelope struct{ Body *response }
	err = xml.Unmarshal([]byte(text), &envelope)
	if err != nil || envelope.Body == nil {
		return nil, errors.New("its response is no SOAP message")
	}
	if envelope.Body.Fault != nil {
		return nil, envelope.Body.Fault
	}
	return envelope.Body, nil
}

func (s *service) exchange(message *soap.SoapMessage) (text string, err error) {
	defer func() { // the library panics on some malformed messages, which a stranger may send
		if recover() != nil {
			err = errors.New("its NTLM message is malformed")
		}
	}()
	text, err = s.transport.Post(s.client, message)
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	if err != nil && strings.Contains(err.Error(), "negotiation returned HTTP 401") {
		return "", fmt.Errorf("it refused the password of %s; check that, and that WinRM allows Negotiate", s.host.User)
	}
	return text, remote.Broken(err)
}

func duration(d time.Duration) string { return fmt.Sprintf("PT%.3fS", d.Seconds()) }
