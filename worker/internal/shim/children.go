package shim

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// children tells those who start processes beside the job how these ended, since the supervisor reaps all.
type children struct {
	starts sync.WaitGroup

	mu       sync.Mutex // guards the rest
	starting int
	closed   bool
	early    map[int]unix.WaitStatus // all that ended while any was starting
	watched  map[int]chan unix.WaitStatus
}

var errEnded = errors.New("the job has ended")

// start calls fork, which returns the pid of a child.
func (c *children) start(fork func() (int, error)) (int, <-chan unix.WaitStatus, error) {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return 0, nil, errEnded
	}
	if c.watched == nil {
		c.early = map[int]unix.WaitStatus{}
		c.watched = map[int]chan unix.WaitStatus{}
	}
	c.starting++
	c.starts.Add(1)
	c.mu.Unlock()
	defer c.starts.Done()

	pid, err := fork()
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := make(chan unix.WaitStatus, 1)
	status, ok := c.early[pid]
	if ok {
		ended <- status
	} else if err == nil {
		c.watched[pid] = ended
	}
	c.starting--
	if c.starting == 0 {
		clear(c.early)
	}
	return pid, ended, err
}

func (c *children) ended(pid int, status unix.WaitStatus) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ended, ok := c.watched[pid]
	if ok {
		ended <- status
		delete(c.watched, pid)
	} else if c.starting > 0 {
		c.early[pid] = status
	}
}

// has reports whether a process is one of these.
func (c *children) has(pid int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watched[pid] != nil
}

// close refuses further starts, and waits for those under way after calling hurry.
func (c *children) close(hurry func()) {
	c.mu.Lock()
	busy := c.starting > 0
	c.closed = true
	c.mu.Unlock()
	if busy {
		hurry()
		c.starts.Wait()
	}
}
