package schedule

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/wake"
)

// longestSleep is how soon the timer notices a step of the clock, a schedule that another node has stored, or the end of a
// run that a due time waits for.
const longestSleep = time.Second

// Timer makes the runs of the schedules that are due, and removes their old ones.
type Timer struct {
	config   Config
	outcomes outcomes
	changed  wake.Signal

	// busy has the owners whose schedules a goroutine is working on. So one user's large inputs hold up no other's run.
	busy    sync.Map
	workers sync.WaitGroup
}

// Run does so until ctx ends. It may be late by up to jitter, which keeps a cluster's nodes from all preparing one run.
func (t *Timer) Run(ctx context.Context, jitter time.Duration) {
	defer t.workers.Wait()
	for {
		sleep, err := t.tick(ctx)
		store.LogFailure(t.config.Logger, "look for schedules that are due", err)
		select {
		case <-time.After(sleep + rand.N(jitter+1)):
		case <-t.changed:
		case <-ctx.Done():
			return
		}
	}
}

// tick starts the work that is due, and returns how soon there is more.
func (t *Timer) tick(ctx context.Context) (sleep time.Duration, _ error) {
	s := t.config.Store.Read()
	if !s.Exists(`SELECT 1 FROM schedules LIMIT 1`) {
		return longestSleep, s.Err()
	}
	now, err := t.config.Now()
	if err != nil {
		return longestSleep, err
	}
	const owners = `SELECT owner FROM schedules WHERE next_due > 0 AND next_due <= $1 UNION SELECT owner FROM schedules WHERE pruning = 1`
	for _, owner := range store.Column[string](s, owners, now.UnixNano()) {
		if _, isBusy := t.busy.LoadOrStore(owner, true); !isBusy {
			t.workers.Go(func() { t.serve(ctx, owner) })
		}
	}
	next := now.Add(longestSleep).UnixNano()
	s.Get(`SELECT next_due FROM schedules WHERE next_due > 0 AND next_due > $1 ORDER BY next_due LIMIT 1`, now.UnixNano()).Scan(&next)
	return min(time.Unix(0, next).Sub(now), longestSleep), s.Err()
}

// serve takes each of an owner's schedules that is due a step forward, and then prunes their runs.
func (t *Timer) serve(ctx context.Context, owner string) {
	moved, err := t.advanceAll(ctx, owner)
	t.logFailure(ctx, "run a schedule", err)
	t.logFailure(ctx, "remove a schedule's old runs", pruner{config: t.config, outcomes: t.outcomes}.pruneAll(ctx, owner))
	t.busy.Delete(owner)
	if moved {
		t.changed.Notify()
	}
}

// advanceAll goes on past a schedule that meets an error, and returns the last such error.
func (t *Timer) advanceAll(ctx context.Context, owner string) (anyMoved bool, lastErr error) {
	now, err := t.config.Now()
	if err != nil {
		return false, err
	}
	s := t.config.Store.Read()
	for _, e := range loadEntries(s, `WHERE owner = $1 AND next_due > 0 AND next_due <= $2 ORDER BY next_due`, owner, now.UnixNano()) {
		moved, err := t.advance(ctx, e, now)
		anyMoved = anyMoved || (moved && err == nil)
		if err != nil && !errors.Is(err, errOvertaken) {
			lastErr = err
		}
	}
	return anyMoved, cmp.Or(s.Err(), lastErr)
}

func (t *Timer) logFailure(ctx context.Context, task string, err error) {
	if ctx.Err() == nil {
		store.LogFailure(t.config.Logger, task, err)
	}
}
