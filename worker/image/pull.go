package image

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/docker/go-units"
)

const (
	maxTurns       = 8
	progressPeriod = 100 * time.Millisecond
)

// pull fetches one image, for as long as any Get waits for it.
type pull struct {
	request
	cancel context.CancelCauseFunc

	done   chan struct{} // closed once result or err is set
	result *record
	err    error

	// Store.mu guards these.
	waiters int
	asked   time.Time // what the tag stands for
	held    []string  // layers, kept until it has ended and each waiter has its lease

	mu              sync.Mutex // guards its progress
	finished, total int64
	current         *atomic.Int64 // of the layer that it waits for, whichever pull reads that
}

// join returns the pull to wait for, or a lease if one has just ended.
func (s *Store) join(ctx context.Context, want request) (*Lease, *pull, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, nil, errClosed
	}
	err := ctx.Err()
	if err != nil {
		return nil, nil, err
	}
	if lease := s.cached(want); lease != nil {
		return lease, nil, nil
	}
	p := s.latest[want.ref.cacheName()]
	// A refresh must not get an answer from before it was asked for. The two still share their layers.
	if p == nil || p.stamp != want.stamp || !p.asked.IsZero() && p.asked.Before(want.since) {
		ctx, cancel := context.WithCancelCause(context.Background())
		p = &pull{request: want, cancel: cancel, done: make(chan struct{})}
		s.latest[want.ref.cacheName()] = p
		s.pulls[p] = struct{}{}
		s.pulling.Go(func() { s.run(ctx, p) })
	}
	p.waiters++
	return nil, p, nil
}

func (s *Store) leave(p *pull) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.waiters--
	if p.waiters == 0 {
		s.retire(p)
	}
}

// retire is called when a pull ends, and when its last waiter goes. It needs s.mu.
func (s *Store) retire(p *pull) {
	p.cancel(nil)
	if name := p.ref.cacheName(); s.latest[name] == p {
		delete(s.latest, name)
	}
	_, running := s.pulls[p]
	if !running && (p.waiters == 0 || p.err != nil) {
		s.release(p.held)
		p.held = nil
	}
}

func (s *Store) run(ctx context.Context, p *pull) {
	began := time.Now()
	result, err := s.fetch(ctx, p)
	switch {
	case err == nil:
		s.log.Info("fetched an image", "image", p.ref.String(), "digest", result.Digest, "took", time.Since(began))
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case !hasKind(err):
		s.log.Error("cannot store an image", "image", p.ref.String(), "error", err)
		err = diskError(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.result = result
	p.err = err
	delete(s.pulls, p)
	s.retire(p)
	close(p.done)
}

func (s *Store) fetch(ctx context.Context, p *pull) (*record, error) {
	var image *contents
	err := s.inTurn(ctx, func() (err error) {
		s.mu.Lock()
		p.asked = time.Now()
		s.mu.Unlock()
		image, err = s.resolve(ctx, p.ref)
		return err
	})
	if err != nil {
		return nil, err
	}
	var total int64
	for _, b := range image.layers {
		total += b.size
	}
	if s.maxBytes > 0 && total > s.maxBytes {
		return nil, fmt.Errorf("%w: its layers are %s even before unpacking, and the image cache's limit is %s", ErrTooLarge, bytesText(total), bytesText(s.maxBytes))
	}

	r := &record{Digest: image.digest, defaults: image.defaults, asked: p.asked}
	key := hashText(p.ref.host)
	finished := int64(0)
	for i, b := range image.layers {
		key = hashText(key + " " + b.digest.String() + " " + b.diffID.String())
		err := s.obtain(ctx, key, r.Layers, b, func(current *atomic.Int64) { p.advance(finished, total, current) })
		if err != nil {
			return nil, fmt.Errorf("%w (layer %d of %d)", err, i+1, len(image.layers))
		}
		r.Layers = append(r.Layers, key)
		finished = finished + b.size
		s.mu.Lock()
		p.held = r.Layers
		s.mu.Unlock()
		p.advance(finished, total, nil)
	}
	return r, s.remember(p, r)
}

func (s *Store) resolve(ctx context.Context, ref Reference) (*contents, error) {
	switch ref.scheme {
	case layoutScheme:
		return readLayout(ctx, ref)
	case archiveScheme:
		return readArchive(ref)
	}
	return s.readRegistry(ctx, ref)
}

func (p *pull) advance(finished, total int64, current *atomic.Int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finished = finished
	p.total = total
	p.current = current
}

func (p *pull) progress() (done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == nil {
		return p.finished, p.total
	}
	return min(p.finished+p.current.Load(), p.total), p.total
}

// wait passes on the progress until the pull ends. A waiter that is slow to take it delays only itself.
func (p *pull) wait(ctx context.Context, progress func(done, total int64)) error {
	tick := time.NewTicker(progressPeriod)
	defer tick.Stop()
	told := int64(-1)
	tell := func() {
		done, total := p.progress()
		if total > 0 && done > told {
			told = done
			progress(done, total)
		}
	}
	for {
		select {
		case <-tick.C:
			tell()
		case <-p.done:
			tell()
			return p.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func bytesText(n int64) string { return units.BytesSize(float64(n)) }
