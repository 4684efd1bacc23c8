package overssh

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/jobd/jobd/worker/internal/notify"
)

// The directory is listed at growing intervals while nothing in it changes.
const (
	firstPause = 4 * time.Millisecond
	lastPause  = 250 * time.Millisecond
)

// listing is the sizes of the files in the job's directory. It is not of one moment: a file that it shows may be
// younger than one that it lacks.
type listing struct {
	sizes map[string]int64
	err   error // set in the last listing, after which there are no more
}

func (l listing) has(name string) bool {
	_, found := l.sizes[name]
	return found
}

// suffix returns the rest of the name of a file that begins with a prefix, or "".
func (l listing) suffix(prefix string) string {
	for name := range l.sizes {
		if rest, found := strings.CutPrefix(name, prefix); found {
			return rest
		}
	}
	return ""
}

var errGone = errors.New("its directory on the other machine is gone")

// watcher publishes the latest listing of the job's directory on the other machine.
type watcher struct {
	seen  notify.Value[listing]
	poked chan struct{}
}

// poke asks for a listing now, since a change is likely.
func (w *watcher) poke() {
	select {
	case w.poked <- struct{}{}:
	default:
	}
}

// publish replaces the listing, unless that has an error.
func (w *watcher) publish(l listing) {
	w.seen.Update(func(seen *listing) {
		if seen.err == nil {
			*seen = l
		}
	})
}

func (w *watcher) await(ctx context.Context, ready func(listing) bool) (listing, error) {
	for {
		seen, changed := w.seen.Watch()
		if seen.err != nil || ready(seen) {
			return seen, seen.err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return seen, ctx.Err()
		}
	}
}

func (s *session) list(ctx context.Context) (l listing, err error) {
	err = s.do(ctx, func(c *conn) error {
		entries, err := c.ReadDir(s.dir)
		l.sizes = map[string]int64{}
		for _, entry := range entries {
			l.sizes[entry.Name()] = entry.Size()
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = errGone
	}
	return l, err
}

// watch lists the job's directory again and again. It also removes the keeper's pulse file, which is how each side
// knows that the other lives.
func (s *session) watch(ctx context.Context) {
	var pulseless time.Duration // by our pauses, so that time without a link does not count
	pause := firstPause
	for {
		l, err := s.list(ctx)
		if err == nil && l.has("pulse") {
			pulseless = 0
			err = s.remove(ctx, "pulse")
		} else if err == nil && pulseless > s.LostAfter+2*time.Second {
			err = errors.New("the shell that kept it on the other machine is gone, as after a reboot")
		}
		l.err = err
		s.publish(l)
		if err != nil {
			return
		}
		began := time.Now()
		select {
		case <-time.After(pause):
			pause = min(pause*3/2, lastPause)
		case <-s.poked:
			pause = firstPause
		case <-ctx.Done():
			return
		}
		pulseless += min(time.Since(began), lastPause)
	}
}
