package admission

import (
	"context"
	"sync"
)

// turns lets each user do one costly thing at a time. The zero value is ready to use.
type turns struct {
	byUser sync.Map // of chan struct{}
}

// take waits for a user's turn.
func (t *turns) take(ctx context.Context, user string) (done func(), _ error) {
	entry, _ := t.byUser.LoadOrStore(user, make(chan struct{}, 1))
	turn := entry.(chan struct{})
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
