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

	"github.com/jobd/jobd/worker/internal/far"
	"github.com/jobd/jobd/worker/internal/far/overssh"
)

// Target is how to reach an engine; see remote.Engine.
type Target struct {
	Address       string
	CA, Cert, Key []byte
	Via           *far.Host
	Logins        []byte
	Want          far.Platform
}

// link connects again whenever it must. It is safe for concurrent use.
type link struct {
	*dialer
	api      *client.Client
	patience *far.Patience
	broke    atomic.Bool // at any time so far
}

func newLink(t Target, patience time.Duration, probing bool) (*link, error) {
	silence := overssh.Silence
	if patience > 0 {
		silence = max(time.Second, min(silence, patience/2))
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
		transport = bounded{transport}
	}
	api, err := client.New(client.WithHost(d.network+"://"+d.address), client.WithHTTPClient(&http.Client{
		Transport:     transport,
		CheckRedirect: client.CheckRedirect,
	}))
	return &link{dialer: d, api: api, patience: far.NewPatience(patience)}, err
}

// do repeats a step that a broken connection has cut short.
func (l *link) do(ctx context.Context, step func() error) error {
	return l.patience.Try(ctx, func() error {
		err := step()
		if ctx.Err() != nil || !broken(err) {
			return plain(err)
		}
		l.broke.Store(true)
		return far.Broken(plain(err))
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
	return network || client.IsErrConnectionFailed(err) || far.IsBroken(err) ||
		errors.Is(err, errCut) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// plain drops what the client says around an error of ours.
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
	for far.Sleep(ctx, l.silence/3) == nil {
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
