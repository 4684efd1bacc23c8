package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"

	"github.com/jobd/jobd/worker/internal/target"

	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
)

func platform(info system.Info) target.Platform {
	return target.Platform{OS: info.OSType, Arch: info.Architecture}
}

// identify agrees on the API's version, and refuses an engine that is not what is wanted.
func (l *link) identify(ctx context.Context, want target.Platform) (system.Info, error) {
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
	return result.Info, target.Platform{OS: cmp.Or(want.OS, "linux"), Arch: want.Arch}.Check(platform(result.Info))
}

// historyLength is how many events an engine remembers. A restart forgets them all.
const historyLength = 256

// history returns the events that the engine remembers, the oldest first. It leaves out any that come meanwhile.
func (l *link) history(ctx context.Context) (past []events.Message, _ error) {
	now, err := l.api.Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, err
	}
	listing := l.api.Events(ctx, client.EventsListOptions{Since: "1", Until: now.Info.SystemTime})
	for {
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

// checkNetwork refuses a network that the engine lacks.
func (l *link) checkNetwork(ctx context.Context, network container.NetworkMode) error {
	if network.IsNone() {
		return nil
	}
	err := l.do(ctx, func() error {
		_, err := l.api.NetworkInspect(ctx, string(network), client.NetworkInspectOptions{})
		return err
	})
	if errdefs.IsNotFound(err) {
		return fmt.Errorf("the engine has no network %q", network)
	}
	return err
}
