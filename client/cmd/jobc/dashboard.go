package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"
	"github.com/pkg/browser"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type dashboardCommand struct {
	Port   uint16 `placeholder:"N" help:"The local port (default: a free one)."`
	NoOpen bool   `help:"Only print the address."`
}

func (dashboardCommand) Help() string {
	return "It serves the page on this machine's loopback until Ctrl-C, and calls jobd with your certificate. Whoever has the address that it prints acts as you.\n\nExample:\n\n  jobc dashboard"
}

func (c *dashboardCommand) Run(ctx context.Context, s *session, settings *connection) error {
	if _, err := s.GetInfo(ctx, &jobv1.GetInfoRequest{}); err != nil {
		return err
	}
	bundle, err := settings.bundle()
	if err != nil {
		return err
	}
	secure, err := bundle.ClientConfig()
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(c.Port))))
	if err != nil {
		return fmt.Errorf("%w; --port chooses another", err)
	}
	p := &proxy{servers: strings.Split(bundle.Address, ","), secret: rand.Text()}
	p.forward = &httputil.ReverseProxy{
		Transport: &http.Transport{
			TLSClientConfig:     secure,
			ForceAttemptHTTP2:   true,
			HTTP2:               &http.HTTP2Config{SendPingTimeout: 10 * time.Second},
			DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSHandshakeTimeout: 10 * time.Second,
		},
		Rewrite:        p.rewrite,
		ModifyResponse: p.adjust,
		ErrorHandler:   p.unreachable,
		FlushInterval:  -1,
		ErrorLog:       log.New(io.Discard, "", 0),
	}
	address := "http://" + listener.Addr().String() + "/" + p.secret + "/"
	fmt.Println(address)
	notice("the dashboard is at that address until Ctrl-C; keep it to yourself, since it acts as you")
	if !c.NoOpen {
		go openBrowser(address)
	}
	return (&http.Server{Handler: p, ReadHeaderTimeout: 10 * time.Second}).Serve(listener)
}

// proxy lends the user's certificate to one browser. The secret is in the path because a cookie
// would be sent to every other port on the loopback too.
type proxy struct {
	servers []string
	current atomic.Pointer[string] // nil is the first
	secret  string
	forward *httputil.ReverseProxy
}

// openBrowser goes by way of a file that only the user can read, since any account can see the
// browser's command line.
func openBrowser(address string) {
	browser.Stdout = os.Stderr
	browser.Stderr = io.Discard
	file, err := os.CreateTemp("", "jobc-dashboard-*.html")
	if err == nil {
		time.AfterFunc(30*time.Second, func() { _ = os.Remove(file.Name()) }) // if jobc ends first, so does the secret's worth
		_, err = fmt.Fprintf(file, `<!doctype html><title>jobd</title><meta http-equiv="refresh" content="0; url=%s">`, address)
		err = cmp.Or(err, file.Close(), browser.OpenFile(file.Name()))
	}
	if err != nil {
		notice("cannot open a browser, so open the address yourself")
	}
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	first, _, within := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
	host, _, _ := net.SplitHostPort(r.Host) // any port, so that ssh -L works
	origin := r.Header.Get("Origin")
	site := r.Header.Get("Sec-Fetch-Site")
	opening := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && r.URL.Path == "/"+p.secret+"/"
	switch {
	case host != "127.0.0.1" && host != "localhost": // as when another site's name is made to point here
		http.Error(w, "This serves only 127.0.0.1 and localhost.", http.StatusForbidden)
	case origin != "" && origin != "http://"+r.Host, site != "" && site != "same-origin" && site != "none" && !opening:
		http.Error(w, "This request is from another site's page.", http.StatusForbidden)
	case same(first, p.secret) && !within:
		http.Redirect(w, r, "/"+p.secret+"/", http.StatusSeeOther)
	case same(first, p.secret):
		http.StripPrefix("/"+p.secret, p.forward).ServeHTTP(w, r)
	default:
		http.Error(w, "Open the whole address that jobc dashboard printed. It is new at each start.", http.StatusForbidden)
	}
}

// moveOn has the page's next try go to the node after one that has failed.
func (p *proxy) moveOn(failed string) {
	p.current.Store(&p.servers[(slices.Index(p.servers, failed)+1)%len(p.servers)])
}

func (p *proxy) rewrite(r *httputil.ProxyRequest) {
	server := *cmp.Or(p.current.Load(), &p.servers[0])
	r.Out.URL.Scheme = "https"
	r.Out.URL.Host = server
	r.Out.Host = server
	for _, name := range []string{"Origin", "Referer", "Cookie", "Sec-Fetch-Site"} { // these tell of the proxy, not of jobd
		r.Out.Header.Del(name)
	}
}

func (p *proxy) adjust(response *http.Response) error {
	if response.StatusCode == http.StatusServiceUnavailable || response.Header.Get("Grpc-Status") == strconv.Itoa(int(connect.CodeUnavailable)) {
		p.moveOn(response.Request.Host)
	}
	response.Header.Set("Jobd-Address", "https://"+response.Request.Host) // for links that can be shared
	if location := response.Header.Get("Location"); strings.HasPrefix(location, "/") {
		response.Header.Set("Location", "/"+p.secret+location)
	}
	return nil
}

func (p *proxy) unreachable(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		p.moveOn(r.Host)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(http.StatusBadGateway)
	_ = json.NewEncoder(w).Encode(map[string]string{
		"code":    "unavailable",
		"message": fmt.Sprintf("cannot reach jobd at %s: %v", r.Host, err),
	}) //nolint:errchkjson // only if the browser has gone
}
