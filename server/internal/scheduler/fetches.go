package scheduler

import (
	"context"
	"sync"
)

// fetchesEach is how many images one user may have on their way. The store fetches only a few at a time,
// and a registry of a user's own can be slow at will.
const fetchesEach = 2

// fetches counts the jobs that wait for each image, by user.
type fetches struct {
	mu    sync.Mutex // guards the rest
	users map[string]map[string]int
	left  chan struct{} // is closed when an image goes from users
}

// enter waits for a user's turn, or for ctx to end. Jobs that want the same image share a turn.
func (f *fetches) enter(ctx context.Context, user, image string) (leave func()) {
	f.mu.Lock()
	if f.users == nil {
		f.users, f.left = map[string]map[string]int{}, make(chan struct{})
	}
	for f.users[user][image] == 0 && len(f.users[user]) >= fetchesEach {
		left := f.left
		f.mu.Unlock()
		select {
		case <-left:
			f.mu.Lock()
		case <-ctx.Done():
			return func() {}
		}
	}
	defer f.mu.Unlock()
	if f.users[user] == nil {
		f.users[user] = map[string]int{}
	}
	f.users[user][image]++
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.users[user][image]--; f.users[user][image] == 0 {
			delete(f.users[user], image)
			close(f.left)
			f.left = make(chan struct{})
		}
	}
}
