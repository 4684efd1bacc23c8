package docker

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/remote/overssh"
	"github.com/jobd/jobd/worker/internal/target"
)

// link is the connection to an engine, which it makes again whenever it must. It is safe for concurrent use.
type link struct {
	*dialer
	api     *client.Client
	retrier *remote.Retrier
	broke   atomic.Bool // whether the link has ever broken
}

// newLink returns a client of an engine. With probing, the size of each answer is bounded.
func newLink(t target.Engine, lostAfter time.Duration, probing bool) (*link, error) {
	silence := overssh.Silence
	if lostAfter > 0 {
		silence = max(time.Second, min(silence, lostAfter/2))
	}
	d, err := newDialer(t, silence)
	if err != nil {
		return nil, err
	}
	// The dialer does the TLS, since the client would take an attachment past the tunnel.
	var transport http.RoundTripper = &http.Transport{
		DialContext:         d.dial,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 4,
	}
	if probing {
		transport = boundedTransport{transport}
	}
	api, err := client.New(client.WithHost(d.network+"://"+d.address), client.WithHTTPClient(&http.Client{
		Transport:     transport,
		CheckRedirect: client.CheckRedirect,
	}))
	return &link{dialer: d, api: api, retrier: remote.NewRetrier(lostAfter)}, err
}

// do repeats a step that a broken connection has cut short.
func (l *link) do(ctx context.Context, step func() error) error {
	return l.retrier.Try(ctx, func() error {
		err := step()
		if ctx.Err() != nil || !broken(err) {
			return plain(err)
		}
		l.broke.Store(true)
		return remote.Broken(plain(err))
	})
}

// broken tells the link's errors from the engine's answers.
func broken(err error) bool {
	dial, ok := errors.AsType[dialError](err)
	if ok {
		return !dial.lasting
	}
	if err == nil || isAlert(err) {
		return false
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || client.IsErrConnectionFailed(err) || remote.IsBroken(err) ||
		errors.Is(err, errCut) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// plain returns the cause of a failed call, without the words that the Docker client puts around it.
func plain(err error) error {
	dial, ok := errors.AsType[dialError](err)
	if ok {
		return dial
	}
	if err != nil && isAlert(err) {
		_, alert, _ := strings.Cut(err.Error(), "remote error: ")
		return errors.New("the engine refused the client's certificate: " + alert)
	}
	return err
}

// keepAlive cuts the link when the engine falls silent, since a call that waits cannot tell.
func (l *link) keepAlive(ctx context.Context) {
	for remote.Sleep(ctx, l.silence/3) == nil {
		brief, cancel := context.WithTimeout(ctx, l.silence)
		_, err := l.api.Ping(brief, client.PingOptions{})
		if err != nil && errors.Is(brief.Err(), context.DeadlineExceeded) {
			l.cut()
		}
		cancel()
	}
}

func (l *link) close() {
	l.cut()
	_ = l.api.Close()
}
