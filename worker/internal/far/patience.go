package far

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

// Broken marks an error as the link's, which another try may mend.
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

// Patience counts how long a machine has been out of reach. It is safe for concurrent use.
type Patience struct {
	limit time.Duration

	mu      sync.Mutex // guards the rest
	reached bool
	since   time.Time // of the first failure since it was last reached
}

// NewPatience returns one that lasts for limit. With 0 it allows no second try.
func NewPatience(limit time.Duration) *Patience { return &Patience{limit: limit} }

// Reached says that the machine has answered, though a try may still be under way.
func (p *Patience) Reached() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reached = true
	p.since = time.Time{}
}

// failed returns how long the outage may last, and whether it has.
func (p *Patience) failed() (limit time.Duration, over bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.since.IsZero() {
		p.since = time.Now()
	}
	limit = p.limit
	if !p.reached {
		limit = min(limit, firstContact)
	}
	return limit, time.Since(p.since) >= limit
}

// Exhausted reports whether the machine has been given up on.
func (p *Patience) Exhausted() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.since.IsZero() && (!p.reached || time.Since(p.since) >= p.limit)
}

// Try repeats step while its error is [Broken], until the patience runs out.
func (p *Patience) Try(ctx context.Context, step func() error) error {
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 5*time.Second, p.limit/8) {
		err := step()
		broken, again := errors.AsType[brokenError](err)
		if ctx.Err() != nil && err != nil {
			return ctx.Err()
		}
		if !again {
			p.Reached()
			return err
		}
		limit, over := p.failed()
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
