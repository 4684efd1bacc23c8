package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"
)

// A registry has stallTimeout in which to answer, and that long again for each leastBytes of its answer.
const (
	stallTimeout = 30 * time.Second
	leastBytes   = 64 << 10
)

var (
	errStalled = fmt.Errorf("%w: the registry has stalled", ErrUnreachable)
	errBroken  = fmt.Errorf("%w: the connection to the registry broke", ErrUnreachable)
	errPlain   = fmt.Errorf("%w: the registry, or a host that it refers to, does not answer HTTPS; an admin can list both as insecure", ErrUnavailable)
)

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		ForceAttemptHTTP2:      true,
		DisableCompression:     true,
		MaxIdleConns:           2 * maxTurns,
		IdleConnTimeout:        stallTimeout,
		TLSHandshakeTimeout:    stallTimeout,
		MaxResponseHeaderBytes: 64 << 10,
	}
}

func loopback(host string) bool {
	host = (&url.URL{Host: host}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || (err == nil && address.IsLoopback())
}

// guard sees every request of a pull, redirects and those for tokens included. Without it a registry
// could send them to any plain HTTP service, and the library would use plain HTTP for any private address.
type guard struct {
	next         http.RoundTripper
	stallTimeout time.Duration
	plain        []string
}

func (g *guard) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && !slices.Contains(g.plain, canonicalHost(request.URL.Host)) {
		return nil, errPlain
	}
	ctx, cancel := context.WithCancel(request.Context())
	timer := time.AfterFunc(g.stallTimeout, cancel)
	response, err := g.next.RoundTrip(request.WithContext(ctx))
	inTime := timer.Stop()
	if err != nil {
		cancel()
		if !inTime {
			return nil, errStalled
		}
		return nil, err
	}
	response.Body = &watchedBody{body: response.Body, cancel: cancel, timer: timer, stallTimeout: g.stallTimeout}
	return response, nil
}

// watchedBody counts only the time spent in Read, so a slow disk is not held against the registry.
type watchedBody struct {
	body         io.ReadCloser
	cancel       func()
	timer        *time.Timer // calls cancel
	stallTimeout time.Duration
	waited       time.Duration
	got          int
	err          error
}

func (b *watchedBody) Read(p []byte) (n int, err error) {
	if b.err != nil {
		return 0, b.err
	}
	began := time.Now()
	b.timer.Reset(b.stallTimeout - b.waited)
	n, b.err = b.body.Read(p)
	inTime := b.timer.Stop()
	b.waited += time.Since(began)
	b.got += n
	if b.got >= leastBytes {
		b.waited = 0
		b.got = 0
	}
	switch {
	case errors.Is(b.err, io.EOF):
	case !inTime || b.waited > b.stallTimeout:
		b.err = errStalled
	case b.err != nil:
		b.err = errBroken
	}
	return n, b.err
}

func (b *watchedBody) Close() error {
	defer b.cancel()
	return b.body.Close()
}
