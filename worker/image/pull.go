package image

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	asked   time.Time // when the source was asked what the tag stands for
	held    []string  // the layers that it keeps until it has ended, and each waiter has its lease

	mu              sync.Mutex // guards its progress
	finished, total int64
	current         *atomic.Int64 // the bytes read of the layer that it waits for, by whichever pull
}

// answers reports whether a pull's result will do for a request. A refresh must not get an answer from before it was
// asked for, so it starts a pull of its own. The two still share their layers.
func (p *pull) answers(want request) bool {
	askedTooEarly := !p.asked.IsZero() && p.asked.Before(want.since)
	return p.stamp == want.stamp && !askedTooEarly
}

// puller runs one pull for each image that is wanted, however many want it.
type puller struct {
	log        *slog.Logger
	registries *registries
	layers     *layerSet
	catalog    *catalog
	turns      turnstile
	running    sync.WaitGroup

	mu     *sync.Mutex // the store's, which guards the rest
	closed bool
	pulls  map[*pull]struct{} // those that are running
	latest map[string]*pull   // the one to join, by [Reference.cacheName]
}

// close ends the pulls and waits for them. It reports whether this was the first call.
func (u *puller) close() (first bool) {
	u.mu.Lock()
	first = !u.closed
	u.closed = true
	for p := range u.pulls {
		p.cancel(errClosed)
	}
	u.mu.Unlock()
	u.running.Wait()
	u.registries.http.CloseIdleConnections()
	u.registries.public.direct.CloseIdleConnections()
	return first
}

// join returns the pull to wait for, or a lease if one has just ended.
func (u *puller) join(ctx context.Context, want request) (*Lease, *pull, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.closed {
		return nil, nil, errClosed
	}
	err := ctx.Err()
	if err != nil {
		return nil, nil, err
	}
	if lease := u.catalog.cached(want); lease != nil {
		return lease, nil, nil
	}
	p := u.latest[want.ref.cacheName()]
	if p == nil || !p.answers(want) {
		ctx, cancel := context.WithCancelCause(context.Background())
		p = &pull{request: want, cancel: cancel, done: make(chan struct{})}
		u.latest[want.ref.cacheName()] = p
		u.pulls[p] = struct{}{}
		u.running.Go(func() { u.run(ctx, p) })
	}
	p.waiters++
	return nil, p, nil
}

func (u *puller) leave(p *pull) {
	u.mu.Lock()
	defer u.mu.Unlock()
	p.waiters--
	if p.waiters == 0 {
		u.retire(p)
	}
}

// retire is called when a pull ends, and when its last waiter goes. It needs u.mu.
func (u *puller) retire(p *pull) {
	p.cancel(nil)
	if name := p.ref.cacheName(); u.latest[name] == p {
		delete(u.latest, name)
	}
	_, running := u.pulls[p]
	if !running && (p.waiters == 0 || p.err != nil) {
		u.layers.release(p.held)
		p.held = nil
	}
}

// run fetches an image, and gives the result to all who wait for the pull.
func (u *puller) run(ctx context.Context, p *pull) {
	began := time.Now()
	result, err := u.fetch(ctx, p)
	switch {
	case err == nil:
		u.log.Info("fetched an image", "image", p.ref.String(), "digest", result.Digest, "took", time.Since(began))
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case !hasKind(err):
		u.log.Error("cannot store an image", "image", p.ref.String(), "error", err)
		err = diskError(err)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	p.result = result
	p.err = err
	delete(u.pulls, p)
	u.retire(p)
	close(p.done)
}

// fetch reads an image's manifest, and obtains its layers from the lowest up.
func (u *puller) fetch(ctx context.Context, p *pull) (*record, error) {
	var image *contents
	err := u.turns.run(ctx, func() (err error) {
		u.mu.Lock()
		p.asked = time.Now()
		u.mu.Unlock()
		image, err = u.resolve(ctx, p.ref)
		return err
	})
	if err != nil {
		return nil, err
	}
	var total int64
	for _, b := range image.layers {
		total += b.size
	}
	if u.layers.maxBytes > 0 && total > u.layers.maxBytes {
		return nil, fmt.Errorf("%w: its layers are %s even before unpacking, and the image cache's limit is %s", ErrTooLarge, bytesText(total), bytesText(u.layers.maxBytes))
	}

	r := &record{Version: recordVersion, Digest: image.digest, defaults: image.defaults, asked: p.asked}
	key := hashText(fmt.Sprint(recordVersion, " ", p.ref.realm(), p.ref.host))
	finished := int64(0)
	for i, b := range image.layers {
		key = hashText(key + " " + b.digest.String() + " " + b.diffID.String())
		err := u.layers.obtain(ctx, key, r.Layers, b, func(current *atomic.Int64) { p.advance(finished, total, current) })
		if err != nil {
			return nil, fmt.Errorf("%w (layer %d of %d)", err, i+1, len(image.layers))
		}
		r.Layers = append(r.Layers, key)
		finished += b.size
		u.mu.Lock()
		p.held = r.Layers
		u.mu.Unlock()
		p.advance(finished, total, nil)
	}
	return r, u.remember(p, r)
}

func (u *puller) resolve(ctx context.Context, ref Reference) (*contents, error) {
	switch ref.scheme {
	case layoutScheme:
		return readLayout(ctx, ref)
	case archiveScheme:
		return readArchive(ref)
	}
	image, err := u.registries.read(ctx, ref)
	if ref.public && errors.Is(err, ErrDenied) && !errors.Is(err, errNotPublic) {
		return nil, errNeedsLogin
	}
	return image, err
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

// remember records a pull's result under its digest, and under its tag unless a later pull speaks for that.
func (u *puller) remember(p *pull, result *record) error {
	u.catalog.saving.Lock()
	defer u.catalog.saving.Unlock()
	if err := u.catalog.save(*result, p.ref.Pin(result.Digest).cacheName(), ""); err != nil {
		return err
	}
	u.mu.Lock()
	tagged := p.ref.wanted() == "" && u.latest[p.ref.cacheName()] == p
	u.mu.Unlock()
	if tagged {
		return u.catalog.save(*result, p.ref.cacheName(), p.stamp)
	}
	return nil
}
