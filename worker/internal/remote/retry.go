package remote

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// firstContact bounds the wait for a machine that has never answered.
const firstContact = 30 * time.Second

var errOutOfReach = errors.New("its machine was out of reach")

type brokenError struct{ error }

func (b brokenError) Unwrap() error { return b.error }

// Broken marks an error as a failure of the link, which another try may mend.
func Broken(err error) error {
	if err == nil {
		return nil
	}
	return brokenError{err}
}

// IsBroken reports whether an error is [Broken].
func IsBroken(err error) bool {
	_, broken := errors.AsType[brokenError](err)
	return broken
}

// Retrier repeats calls to a machine, until that has been out of reach for too long. It is safe for concurrent use.
type Retrier struct {
	limit time.Duration

	mu      sync.Mutex // guards the rest
	reached bool
	since   time.Time // of the first failure since it was last reached
}

// NewRetrier returns one that gives up after an outage of limit. With 0 it allows no second try.
func NewRetrier(limit time.Duration) *Retrier { return &Retrier{limit: limit} }

// Reached says that the machine has answered, though a try may still be under way.
func (r *Retrier) Reached() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reached = true
	r.since = time.Time{}
}

// failed notes a failure. It returns how long the outage may last, and whether it has lasted that long.
func (r *Retrier) failed() (limit time.Duration, over bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since.IsZero() {
		r.since = time.Now()
	}
	limit = r.limit
	if !r.reached {
		limit = min(limit, firstContact)
	}
	return limit, time.Since(r.since) >= limit
}

// Exhausted reports whether the machine has been given up on.
func (r *Retrier) Exhausted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.since.IsZero() && (!r.reached || time.Since(r.since) >= r.limit)
}

// Try repeats step while its error is [Broken], until the outage has lasted too long.
func (r *Retrier) Try(ctx context.Context, step func() error) error {
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 5*time.Second, r.limit/8) {
		err := step()
		broken, again := errors.AsType[brokenError](err)
		if ctx.Err() != nil && err != nil {
			return ctx.Err()
		}
		if !again {
			r.Reached()
			return err
		}
		limit, over := r.failed()
		if limit == 0 {
			return broken.error
		}
		if over {
			return fmt.Errorf("%w for %v (%w)", errOutOfReach, limit, broken.error)
		}
		if err := Sleep(ctx, pause/2+rand.N(pause+1)); err != nil {
			return err
		}
	}
}

// Sleep returns early, with its error, if ctx ends.
func Sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
