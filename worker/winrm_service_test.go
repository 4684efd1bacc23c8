package worker_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/pem"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jobd/jobd/worker/remote"

	"github.com/jobd/jobd/e2e/testenv"
)

const shellSchema = "http://schemas.microsoft.com/wbem/wsman/1/windows/shell"

// winService stands in for WinRM as Windows sets it up: MS-WSMV's shells, for sealed messages only.
type winService struct {
	remote.Host
	home string
	// meddle, if it is set, sees each request and says how the link treats it.
	meddle atomic.Pointer[func(action, input string) linkFault]

	mu     sync.Mutex // guards shells, and their starts
	shells map[string]*winShell
}

type linkFault int

const (
	delivered linkFault = iota
	requestLost
	responseLost
	swallowed // nothing arrives, and nothing is closed
	forged    // the response is not sealed
	denied    // likewise, and its status is 401
	endless
)

type winRequest struct {
	Action  string `xml:"Header>Action"`
	Size    int    `xml:"Header>MaxEnvelopeSize"`
	Timeout string `xml:"Header>OperationTimeout"`
	Shell   string `xml:"Header>SelectorSet>Selector"`
	Idle    string `xml:"Body>Shell>IdleTimeOut"`
	Command string `xml:"Body>CommandLine>Command"`
	Input   string `xml:"Body>Send>Stream"`
}

type loginKey struct{}

func startWinService(t *testing.T, secure bool) *winService {
	t.Helper()
	_, err := exec.LookPath("pwsh")
	testenv.Need(t, err == nil, "PowerShell")
	testenv.NeedRoot(t)
	s := &winService{home: t.TempDir(), shells: map[string]*winShell{}}
	server := httptest.NewUnstartedServer(s)
	server.Config.ErrorLog = log.New(t.Output(), "", 0)
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		return context.WithValue(ctx, loginKey{}, new(ntlmLogin))
	}
	s.Host = remote.Host{Address: server.Listener.Addr().String(), User: winUser, Password: winPassword, TLS: secure}
	if secure {
		server.StartTLS()
		s.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	} else {
		server.Start()
	}
	t.Cleanup(func() {
		if left := s.reboot(); left > 0 || len(s.jobs()) > 0 {
			t.Errorf("left there: %d shells, and %v", left, s.jobs())
		}
		server.CloseClientConnections()
		server.Close()
	})
	return s
}

func (s *winService) jobs() []string { return must(filepath.Glob(s.home + "/.jobd/*")) }

// reboot returns how many shells there were.
func (s *winService) reboot() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.shells)
	for _, shell := range s.shells {
		shell.kill()
	}
	return len(s.shells)
}

// crash kills the commands, and leaves their shells.
func (s *winService) crash() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, shell := range s.shells {
		shell.process.Process.Kill()
	}
}

func (s *winService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	login := r.Context().Value(loginKey{}).(*ntlmLogin)
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 150<<10))
	if err != nil {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		return
	} else if authorization := r.Header.Get("Authorization"); authorization != "" || login.in == nil {
		w.WriteHeader(login.negotiate(w.Header(), authorization))
		return
	}
	var request winRequest
	if r.URL.Path != "/wsman" || r.Header.Get("Content-Type") != sealedType || xml.Unmarshal(login.in.unwrap(body), &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	request.Action, request.Input = path.Base(request.Action), string(must(base64.StdEncoding.DecodeString(request.Input)))
	fault := delivered
	if meddle := s.meddle.Load(); meddle != nil {
		fault = (*meddle)(request.Action, request.Input)
	}
	if fault == swallowed {
		<-r.Context().Done()
	}
	if fault == swallowed || fault == requestLost {
		panic(http.ErrAbortHandler)
	}
	answer := s.act(request)
	response := fmt.Appendf(nil, `<s:Envelope xmlns:s="http://www.w3.org/2003/05/soap-envelope" xmlns:rsp="%s"><s:Header/><s:Body>%s</s:Body></s:Envelope>`, shellSchema, answer)
	if fault == responseLost || len(response) > request.Size {
		panic(http.ErrAbortHandler)
	} else if fault == forged || fault == denied {
		if w.Header().Set("Content-Type", "application/soap+xml"); fault == denied {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Write(response)
		return
	}
	if w.Header().Set("Content-Type", sealedType); strings.HasPrefix(answer, "<s:Fault>") {
		w.WriteHeader(http.StatusInternalServerError)
	}
	for _, err := w.Write(login.out.wrap(response)); fault == endless && err == nil; {
		_, err = w.Write(response)
	}
}

func winFault(code, reason string) string {
	return fmt.Sprintf(`<s:Fault><s:Code><s:Value>s:Receiver</s:Value><s:Subcode><s:Value>w:%s</s:Value></s:Subcode></s:Code><s:Reason><s:Text>%s</s:Text></s:Reason></s:Fault>`, code, reason)
}

func winDuration(text string) time.Duration {
	return must(time.ParseDuration(strings.ToLower(strings.TrimPrefix(text, "PT"))))
}

// act lets go of the lock before it waits.
func (s *winService) act(r winRequest) string {
	s.mu.Lock()
	unlock := sync.OnceFunc(s.mu.Unlock)
	defer unlock()
	shell := s.shells[r.Shell]
	if r.Size > 150<<10 {
		return winFault("EncodingLimit", "The envelope is larger than MaxEnvelopeSizekb.")
	}
	if r.Action == "Create" {
		id, idle := rand.Text(), winDuration(r.Idle)
		s.shells[id] = &winShell{idle: idle, expiry: time.AfterFunc(idle, func() { s.act(winRequest{Action: "Delete", Shell: id}) })}
		return "<rsp:Shell><rsp:ShellId>" + id + "</rsp:ShellId></rsp:Shell>"
	} else if shell == nil {
		return winFault("InvalidSelectors", "The shell was not found on the server.")
	}
	switch shell.expiry.Reset(shell.idle); r.Action {
	case "Delete":
		shell.kill()
		delete(s.shells, r.Shell)
		return ""
	case "Command":
		if reason := shell.start(r.Command, s.home); reason != "" {
			return winFault("InternalError", reason)
		}
		return "<rsp:CommandResponse><rsp:CommandId>C-1</rsp:CommandId></rsp:CommandResponse>"
	case "Send":
		unlock()
		shell.stdin.SetWriteDeadline(time.Now().Add(winDuration(r.Timeout)))
		if _, err := shell.stdin.WriteString(r.Input); err == nil {
			return "<rsp:SendResponse/>"
		} else if !errors.Is(err, os.ErrDeadlineExceeded) {
			return winFault("InternalError", "The pipe is being closed.")
		}
	case "Receive":
		unlock()
		if body := shell.receive(winDuration(r.Timeout), r.Size); body != "" {
			return body
		}
	default:
		return winFault("ActionNotSupported", r.Action)
	}
	return winFault("TimedOut", "The operation was not completed within OperationTimeout.")
}
