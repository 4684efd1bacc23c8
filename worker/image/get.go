package image

import (
	"context"
	"fmt"
	"os"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/jobd/jobd/worker"
)

// Options adjust a [Store.Get].
type Options struct {
	// AskedSince, if it is set, has the registry asked what a tag stands for, unless this Store has done so since then.
	AskedSince time.Time
	// Progress is called only if Get has to fetch: with 0, 0 before it begins, then up to ten times a second
	// with the bytes of the image's layers as they are sent. It runs on Get's goroutine.
	Progress func(done, total int64)
}

// Lease is an image whose layers stay in the cache until it is closed. Its Digest is that of the
// manifest or index that the reference names, or for an archive that of its configuration.
type Lease struct {
	worker.Image
	record  *record
	release func()
}

// Close lets the layers be evicted, once no process holds a shared flock on them. It can be repeated.
func (l *Lease) Close() {
	if l.release != nil {
		l.release()
	}
}

// Get returns an image for this machine's platform, from the cache if it is there. A local one is
// read again whenever its file has changed.
//
// Its error is ctx's, or wraps [ErrNotFound], [ErrInvalid], [ErrDenied], [ErrTooLarge] or [ErrUnavailable].
func (s *Store) Get(ctx context.Context, ref Reference, options Options) (*Lease, error) {
	if ref.path == "" {
		return nil, invalid("it has no name")
	}
	lease, err := s.get(ctx, ref, options)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return lease, nil
}

// get leases an image from the cache or, failing that, waits for a pull of it, which it may share with others.
func (s *Store) get(ctx context.Context, ref Reference, options Options) (*Lease, error) {
	if ref.pin != "" {
		_, err := v1.NewHash(ref.pin)
		if err != nil {
			return nil, invalid("%.100q is not a digest", ref.pin)
		}
		if ref.digest != "" && ref.digest != ref.pin {
			return nil, fmt.Errorf("%w: it is not %s", ErrNotFound, ref.pin)
		}
	}
	stamp, err := ref.stamp()
	if err != nil {
		return nil, err
	}
	want := request{ref: ref, stamp: stamp}
	if ref.wanted() == "" {
		want.since = options.AskedSince
	}

	if lease := s.cached(want); lease != nil {
		_ = os.Chtimes(s.dir.namePath(ref.cacheName()), time.Time{}, time.Now()) // only the order of eviction depends on it
		return s.renew(ctx, want, lease, options)
	}
	return s.pull(ctx, want, options)
}

// pull waits for a pull of an image.
func (s *Store) pull(ctx context.Context, want request, options Options) (*Lease, error) {
	progress := options.Progress
	if progress == nil {
		progress = func(int64, int64) {}
	}
	progress(0, 0)
	lease, p, err := s.puller.join(ctx, want)
	if p == nil {
		return lease, err
	}
	defer s.puller.leave(p)
	if err := p.wait(ctx, progress); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.catalog.lease(p.result), nil
}

// cached returns a lease if the cache can answer a request, and otherwise nil.
func (s *Store) cached(want request) *Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.puller.closed {
		return nil
	}
	return s.catalog.cached(want)
}

// request is what a Get wants.
type request struct {
	ref   Reference
	stamp string
	since time.Time
	// renewed is whether an outdated record will not do.
	renewed bool
}
