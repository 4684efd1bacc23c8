package runner

import (
	"context"
	"sync"
)

// pullsPerUser is how many images one user may have on their way. The image store pulls only a few at a time, and a
// registry of a user's own can be slow at will.
const pullsPerUser = 2

// pullTurns keeps one user's pulls from holding up everyone's. The zero value is ready to use.
type pullTurns struct {
	mu      sync.Mutex                // guards the rest
	waiting map[string]map[string]int // how many jobs wait for each image, by user
	left    chan struct{}             // is closed when an image goes from waiting
}

// enter waits for a user's turn, or for ctx to end. Jobs that want the same image share a turn.
func (p *pullTurns) enter(ctx context.Context, user, image string) (leave func()) {
	for {
		left, entered := p.tryEnter(user, image)
		if entered {
			return func() { p.leave(user, image) }
		}
		select {
		case <-left:
		case <-ctx.Done():
			return func() {}
		}
	}
}

// tryEnter counts a job that waits for an image. If its user is pulling too many others, it returns a channel to wait on
// instead.
func (p *pullTurns) tryEnter(user, image string) (left <-chan struct{}, entered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting == nil {
		p.waiting = map[string]map[string]int{}
		p.left = make(chan struct{})
	}
	if p.waiting[user] == nil {
		p.waiting[user] = map[string]int{}
	}
	images := p.waiting[user]
	if images[image] == 0 && len(images) >= pullsPerUser {
		return p.left, false
	}
	images[image]++
	return nil, true
}

func (p *pullTurns) leave(user, image string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting[user][image]--
	if p.waiting[user][image] > 0 {
		return
	}
	delete(p.waiting[user], image)
	close(p.left)
	p.left = make(chan struct{})
}
