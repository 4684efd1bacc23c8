package cluster

import (
	"sync"
	"time"
)

// streak is an unbroken series of renewals.
type streak struct {
	first, last renewal
	// began and answered are the times around the last renewal, by this machine's clock.
	began, answered time.Time
}

// contact works out, from a node's renewals, how long it has been in touch with the database and when its lease ends.
type contact struct {
	length time.Duration // of the lease
	// silence is how long the database may go without answering before the streak is broken.
	silence time.Duration
	// margin is how much earlier than the database this node takes its lease to end.
	margin time.Duration

	mu       sync.Mutex // guards the rest
	current  streak     // zero after a failure
	deadline time.Time
	renewed  chan struct{} // is closed when deadline moves
}

func newContact(lease time.Duration) *contact {
	return &contact{
		length:  lease,
		silence: min(3*time.Second, lease/2),
		margin:  max(time.Second, lease/10),
		renewed: make(chan struct{}),
	}
}

// extend records a renewal that was sent at began, and returns the streak that it is part of.
func (c *contact) extend(began time.Time, answer renewal) streak {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasSilent := time.Since(c.current.answered) > c.silence
	restarted := !answer.serverStart.Equal(c.current.last.serverStart)
	// A leap of the database's clock shortens every lease, so the other nodes must get time to renew theirs.
	clockLeapt := answer.now.Sub(c.current.last.now) > time.Since(c.current.began)+c.margin/2
	if wasSilent || restarted || clockLeapt {
		c.current.first = answer
	}
	c.current.last = answer
	c.current.began = began
	c.current.answered = time.Now()

	c.deadline = began.Add(c.length - c.margin)
	close(c.renewed)
	c.renewed = make(chan struct{})
	return c.current
}

// lose records a renewal that has failed.
func (c *contact) lose() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = streak{}
}

func (c *contact) standing() Standing {
	c.mu.Lock()
	defer c.mu.Unlock()
	inTouch := time.Since(c.current.answered) < c.silence
	lasted := c.current.last.now.Sub(c.current.first.now)
	return Standing{InTouch: inTouch, Steady: inTouch && lasted >= c.length}
}

func (c *contact) lease() Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	return Lease{Deadline: c.deadline, Renewed: c.renewed}
}
