package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/far"
)

// maxAnswer bounds what a probe, which runs in the worker's own process, reads at once.
const maxAnswer = 1 << 20

type bounded struct{ http.RoundTripper }

func (b bounded) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, err := b.RoundTripper.RoundTrip(request)
	if err == nil {
		answer.Body = http.MaxBytesReader(nil, answer.Body, maxAnswer)
	}
	return answer, err
}

// Probe calls the engine once, and returns what it is.
func Probe(ctx context.Context, t Target) (string, error) {
	l, err := newLink(t, 0, true)
	if err != nil {
		return "", err
	}
	defer l.close()
	ctx, cancel := context.WithTimeout(ctx, l.silence)
	defer cancel()
	info, err := l.identify(ctx, t.Want)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("Docker %.40s, API %.10s, %.40s", info.ServerVersion, l.api.ClientVersion(), platform(info)), nil
}

func platform(info system.Info) far.Platform {
	return far.Platform{OS: info.OSType, Arch: info.Architecture}
}

// identify agrees on the API's version, and refuses an engine that is not what is wanted.
func (l *link) identify(ctx context.Context, want far.Platform) (system.Info, error) {
	var result client.SystemInfoResult
	if err := l.do(ctx, func() (err error) {
		_, err = l.api.Ping(ctx, client.PingOptions{NegotiateAPIVersion: true})
		if err == nil {
			result, err = l.api.Info(ctx, client.InfoOptions{})
		}
		return err
	}); err != nil {
		return result.Info, err
	}
	return result.Info, far.Platform{OS: cmp.Or(want.OS, "linux"), Arch: want.Arch}.Check(platform(result.Info))
}

// historyLength is how many events an engine remembers. A restart forgets them all.
const historyLength = 256

// history returns the events that the engine remembers, the oldest first. It leaves out any that come meanwhile.
func (l *link) history(ctx context.Context) (past []events.Message, _ error) {
	now, err := l.api.Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, err
	}
	for listing := l.api.Events(ctx, client.EventsListOptions{Since: "1", Until: now.Info.SystemTime}); ; {
		select {
		case event := <-listing.Messages:
			past = append(past, event)
		case err := <-listing.Err:
			if errors.Is(err, io.EOF) && !client.IsErrConnectionFailed(err) {
				err = nil
			}
			return past, err
		}
		if len(past) > 16*historyLength {
			return nil, errors.New("the engine's list of events has no end")
		}
	}
}

// isWhole reports whether the engine had dropped no event before a history. That one's length cannot tell,
// since an event that it left out may have pushed out an old one.
func (l *link) isWhole(ctx context.Context, past []events.Message) (bool, error) {
	if len(past) == 0 {
		return true, nil
	}
	later, err := l.history(ctx)
	return len(later) > 0 && len(later) < historyLength && later[0].TimeNano == past[0].TimeNano, err
}

// find returns the container's event of one kind, or nil.
func (s *session) find(past []events.Message, action events.Action) *events.Message {
	for _, event := range past {
		if event.Actor.ID == s.id && event.Action == action {
			return &event
		}
	}
	return nil
}
