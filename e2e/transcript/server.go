package transcript

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/certs"
)

// server is a jobd that a transcript has started.
type server struct {
	process *os.Process
	ended   chan struct{} // closed once the process has ended, and err is set
	err     error
}

// servers maps each *testscript.TestScript to its latest *server.
var servers sync.Map

// serve starts jobd on a free port, with its log in the file jobd.log. The server is stopped when the transcript ends.
// It runs jobs even on a machine that allows no user namespaces.
func serve(ts *testscript.TestScript, flags []string) {
	bin, _, _ := strings.Cut(ts.Getenv("PATH"), string(filepath.ListSeparator))
	command := exec.Command(filepath.Join(bin, "jobd"), append([]string{"serve", "--port", "0", "--unconfined"}, flags...)...)
	command.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "HOME", "TMPDIR", "JOBD_CONFIG", "GOCOVERDIR", "GORACE"} {
		command.Env = append(command.Env, name+"="+ts.Getenv(name))
	}
	log, err := os.Create(ts.MkAbs("jobd.log"))
	ts.Check(err)
	listening := make(chan struct{})
	lines, writer := io.Pipe()
	command.Stdout = log
	command.Stderr = io.MultiWriter(log, writer)
	ts.Check(command.Start())

	s := &server{process: command.Process, ended: make(chan struct{})}
	servers.Store(ts, s)
	go watchForListening(lines, listening)
	go func() {
		s.err = command.Wait()
		_ = writer.Close()
		_ = log.Close()
		close(s.ended)
	}()
	ts.Defer(func() { s.shutDown(ts) })
	select {
	case <-listening:
	case <-s.ended:
		ts.Fatalf("jobd ended: %v\n%s", s.err, ts.ReadFile("jobd.log"))
	}
}

// watchForListening reads a log to its end, and closes listening at the line which says that the server is.
func watchForListening(log io.Reader, listening chan<- struct{}) {
	lines := bufio.NewScanner(log)
	for lines.Scan() {
		if strings.Contains(lines.Text(), "msg=listening") {
			close(listening)
			break
		}
	}
	_, _ = io.Copy(io.Discard, log)
}

// shutDown stops a server that is still running, which stops its jobs too. It must end cleanly.
func (s *server) shutDown(ts *testscript.TestScript) {
	servers.Delete(ts)
	if s.process.Signal(syscall.SIGTERM) != nil {
		return // the transcript has ended it
	}
	<-s.ended
	if s.err != nil {
		ts.Fatalf("jobd ended: %v\n%s", s.err, ts.ReadFile("jobd.log"))
	}
}

func signal(ts *testscript.TestScript, args []string) {
	found, ok := servers.Load(ts)
	if !ok {
		ts.Fatalf("no server was started")
	}
	s := found.(*server)
	number := unix.SignalNum("SIG" + args[0])
	ts.Check(s.process.Signal(number))
	if number == syscall.SIGHUP {
		return
	}
	<-s.ended
	if s.err != nil && number != syscall.SIGKILL {
		ts.Fatalf("jobd ended: %v\n%s", s.err, ts.ReadFile("jobd.log"))
	}
}

// call sends a request, as curl -i would, with the bundle in $JOBC_CERTS_DIR or else the admin's. A body of @FILE is
// that file. A POST is JSON, unless a header says otherwise. The status and headers go to stderr, and the body to stdout.
func call(ts *testscript.TestScript, args []string) {
	dir := cmp.Or(ts.Getenv("JOBC_CERTS_DIR"), filepath.Join(ts.Getenv("STATE"), "certs"))
	bundle, err := certs.Files{Dir: ts.MkAbs(dir)}.Load()
	ts.Check(err)
	tlsConfig, err := bundle.ClientConfig()
	ts.Check(err)

	response, err := newClient(tlsConfig).Do(newRequest(ts, bundle.Address, args))
	ts.Check(err)
	defer response.Body.Close()
	fmt.Fprintln(ts.Stderr(), response.Status)
	ts.Check(response.Header.Write(ts.Stderr()))
	_, err = io.Copy(ts.Stdout(), response.Body)
	ts.Check(err)
}

func newClient(tlsConfig *tls.Config) *http.Client {
	transport := &http.Transport{TLSClientConfig: tlsConfig, ForceAttemptHTTP2: true, DisableKeepAlives: true}
	return &http.Client{Transport: transport, Timeout: timeout}
}

func newRequest(ts *testscript.TestScript, address string, args []string) *http.Request {
	var body string
	var headers []string
	if len(args) > 2 {
		body = args[2]
		headers = args[3:]
	}
	if file, ok := strings.CutPrefix(body, "@"); ok {
		body = ts.ReadFile(file)
	}
	request, err := http.NewRequest(args[0], "https://"+address+args[1], strings.NewReader(body))
	ts.Check(err)
	if request.Method == http.MethodPost {
		request.Header.Set("Content-Type", "application/json")
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	return request
}
