package nss

import (
	"maps"
	"sync"
	"time"
)

const (
	// answerLife is how long an answer is used. A lookup for each job would be a tenth of a submit's cost.
	answerLife = time.Second
	// pruneAbove is how many answers a cache holds before it drops those that are outdated.
	pruneAbove = 1000
)

// cache remembers what a function has lately returned, errors included. Callers who ask for one key share one call.
type cache[Key comparable, Value any] struct {
	lookUp func(Key) (Value, error)

	mu      sync.Mutex // guards answers, and the expiry of each
	answers map[Key]*answer[Value]
}

type answer[Value any] struct {
	get func() (Value, error)
	// expiry is zero until the call has returned.
	expiry time.Time
}

func (a *answer[Value]) outdated() bool { return !a.expiry.IsZero() && time.Now().After(a.expiry) }

func (c *cache[Key, Value]) get(key Key) (Value, error) { return c.answerFor(key).get() }

func (c *cache[Key, Value]) answerFor(key Key) *answer[Value] {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.answers[key]
	if known != nil && !known.outdated() {
		return known
	}
	if c.answers == nil {
		c.answers = map[Key]*answer[Value]{}
	}
	if len(c.answers) > pruneAbove {
		maps.DeleteFunc(c.answers, func(_ Key, a *answer[Value]) bool { return a.outdated() })
	}

	fresh := &answer[Value]{}
	fresh.get = sync.OnceValues(func() (Value, error) {
		value, err := c.lookUp(key)
		c.mu.Lock()
		defer c.mu.Unlock()
		fresh.expiry = time.Now().Add(answerLife)
		return value, err
	})
	c.answers[key] = fresh
	return fresh
}
