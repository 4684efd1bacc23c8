package notify

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/protobuf/encoding/protojson"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/store/pgtest"
)

const (
	secret   = "whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIz"
	password = "hunter2"
	patient  = config.StrictDuration(time.Hour)
)

// trusted has a certificate for 127.0.0.1, which this process trusts.
var trusted *tls.Config

func TestMain(m *testing.M) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	trusted = &tls.Config{Certificates: server.TLS.Certificates}
	roots := must(os.CreateTemp("", "jobd-test"))
	defer os.Remove(roots.Name())
	must(0, errors.Join(pem.Encode(roots, &pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), roots.Close()))
	must(0, os.Setenv("SSL_CERT_FILE", roots.Name()))
	pgtest.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func eventually(t *testing.T, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !met(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it did not happen")
		}
	}
}

// hook is an HTTP server.
type hook struct {
	url   string
	posts chan received
}

type received struct {
	*http.Request
	body string
}

func newHook(t *testing.T, answer func(http.ResponseWriter, received)) *hook {
	h := &hook{posts: make(chan received, 100)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		post := received{r, string(body)}
		h.posts <- post
		answer(w, post)
	}))
	t.Cleanup(server.Close)
	h.url = server.URL + "/" + password + "?key=" + password
	return h
}

func answering(code int) func(http.ResponseWriter, received) {
	return func(w http.ResponseWriter, _ received) { w.WriteHeader(code) }
}

func hang(_ http.ResponseWriter, post received) { <-post.Context().Done() }

func (h *hook) webhook() config.Destination {
	return config.Destination{URL: h.url, Secret: secret, Timeout: patient}
}

// verified returns the message of a post that is signed as it should be.
func (r received) verified(t *testing.T) *jobv1.Notification {
	t.Helper()
	message := new(jobv1.Notification)
	err := errors.Join(must(webhooks.NewWebhook(secret)).Verify([]byte(r.body), r.Header), protojson.Unmarshal([]byte(r.body), message))
	if err != nil || message.GetId() != r.Header.Get("Webhook-Id") {
		t.Fatalf("%v: %v\n%s", err, r.Header, r.body)
	}
	return message
}

// letter is an SMTP session, and what it has been given.
type letter struct {
	conn      *smtp.Conn
	delivered chan<- letter

	loggedIn  bool
	encrypted bool
	to        []string
	text      string
}

func (*letter) AuthMechanisms() []string { return []string{sasl.Plain} }

func (l *letter) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, login, given string) error {
		if login != "jobd" || given != password {
			return errors.New("wrong password " + given)
		}
		l.loggedIn = true
		return nil
	}), nil
}

func (*letter) Mail(string, *smtp.MailOptions) error { return nil }
func (*letter) Reset()                               {}
func (*letter) Logout() error                        { return nil }

func (l *letter) Rcpt(to string, _ *smtp.RcptOptions) error {
	if to == "nobody@example.com" {
		return &smtp.SMTPError{Code: 550, Message: "no such user"}
	}
	l.to = append(l.to, to)
	return nil
}

func (l *letter) Data(r io.Reader) error {
	l.text = string(must(io.ReadAll(r)))
	_, l.encrypted = l.conn.TLSConnectionState()
	l.delivered <- *l
	return nil
}

func listen(t *testing.T) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	return listener
}

// newRelay starts a mail server that has one kind of TLS, and returns a destination that suits it.
func newRelay(t *testing.T, kind string) (config.Destination, <-chan letter) {
	letters := make(chan letter, 10)
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		return &letter{conn: conn, delivered: letters}, nil
	}))
	server.ErrorLog = log.New(io.Discard, "", 0)
	listener := listen(t)
	switch kind {
	case config.StartTLS:
		server.TLSConfig = trusted
	case config.ImplicitTLS:
		listener = tls.NewListener(listener, trusted)
	default:
		server.AllowInsecureAuth = true
	}
	go server.Serve(listener)
	return config.Destination{
		SMTP: listener.Addr().String(), TLS: kind, Login: "jobd", Password: password, Timeout: patient,
		From: "Jobs <jobd@example.com>", To: "{user}@example.com", Domains: []string{"example.com"},
	}, letters
}
