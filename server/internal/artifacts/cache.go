package artifacts

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/worker"
)

// cacheLife is how long a copy is kept unused.
const cacheLife = 5 * time.Minute

// copyName says what a copy is of. The copy's directory is named ID+PART.
type copyName struct{ id, part string }

// cache holds copies of trees that never change. A copy that is there is whole, even after a power cut.
// The zero value is empty, and must not be filled.
type cache struct {
	dir string

	mu      sync.Mutex // guards entries, and each entry's users and lastUsed
	entries map[copyName]*cacheEntry
}

// cacheEntry is one directory of a [cache].
type cacheEntry struct {
	users    int
	lastUsed time.Time
	filling  chan struct{} // holds a value while the copy is looked for or made
}

func openCache(dir string) (*cache, error) {
	c := &cache{dir: dir, entries: map[copyName]*cacheEntry{}}
	if err := errors.Join(worker.RemoveDir(c.scratchDir()), os.MkdirAll(c.scratchDir(), 0o700)); err != nil {
		return nil, err
	}
	found, err := os.ReadDir(dir)
	for _, copied := range found {
		if id, part, ok := strings.Cut(copied.Name(), "+"); ok {
			c.release(c.acquire(copyName{id, part}))
		}
	}
	return c, err
}

// scratchDir holds the copies that are being made or deleted. It is emptied at each start.
func (c *cache) scratchDir() string { return filepath.Join(c.dir, "partial") }

func (c *cache) path(name copyName) string { return filepath.Join(c.dir, name.id+"+"+name.part) }

func (c *cache) acquire(name copyName) *cacheEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[name] == nil {
		c.entries[name] = &cacheEntry{filling: make(chan struct{}, 1)}
	}
	c.entries[name].users++
	return c.entries[name]
}

func (c *cache) release(e *cacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
	e.lastUsed = time.Now()
}

// with calls use with a copy. If there is none, fill is first given an empty directory to make it in.
func (c *cache) with(ctx context.Context, name copyName, fill, use func(dir string) error) error {
	e := c.acquire(name)
	defer c.release(e)
	select {
	case e.filling <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := c.ensure(c.path(name), fill)
	<-e.filling
	if err != nil {
		return err
	}
	return use(c.path(name))
}

// ensure makes a copy at dir unless one is there. It fills and syncs a scratch directory first, so that dir is never half
// made.
func (c *cache) ensure(dir string, fill func(string) error) error {
	if _, err := os.Lstat(dir); err == nil {
		return nil
	}
	scratch := filepath.Join(c.scratchDir(), rand.Text())
	defer worker.RemoveDir(scratch) //nolint:errcheck // or else the next start removes it
	if err := errors.Join(os.Mkdir(scratch, 0o755), os.Chmod(scratch, 0o755)); err != nil {
		return err
	}
	if err := fill(scratch); err != nil {
		return err
	}
	if err := files.SyncTree(scratch); err != nil {
		return err
	}
	return os.Rename(scratch, dir)
}

// drop deletes the copies that nobody is using, and that isDue picks by their names and how long they have been unused.
func (c *cache) drop(isDue func(name copyName, unused time.Duration) bool) error {
	c.mu.Lock()
	lastUsed := map[copyName]time.Time{}
	for name, e := range c.entries {
		lastUsed[name] = e.lastUsed
	}
	c.mu.Unlock()

	var err error
	for name, used := range lastUsed {
		if isDue(name, time.Since(used)) {
			err = errors.Join(err, worker.RemoveDir(c.moveAside(name, used)))
		}
	}
	return err
}

// moveAside takes a copy out of the cache, unless it has been used since some time. It returns where the copy then is.
func (c *cache) moveAside(name copyName, lastUsed time.Time) string {
	trash := filepath.Join(c.scratchDir(), rand.Text())
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[name]
	if e == nil || e.users > 0 || !e.lastUsed.Equal(lastUsed) {
		return trash
	}
	err := os.Rename(c.path(name), trash)
	if err == nil || errors.Is(err, os.ErrNotExist) {
		delete(c.entries, name)
	}
	return trash
}
