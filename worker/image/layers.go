package image

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxTries is how often a layer is asked for, if the connection breaks.
const maxTries = 3

// layer is a layer that is unpacked and verified. The store's mutex guards it.
type layer struct {
	key   string
	size  int64
	users int // leases, pins and pulls
	used  time.Time
}

// build is a layer that some pull is making.
type build struct {
	read atomic.Int64
	done chan struct{}
}

// layerSet makes layers, counts their users, and evicts those that have none.
type layerSet struct {
	dir      *cacheDir
	maxBytes int64
	turns    turnstile
	evicting sync.Mutex // held across slow work on the disk, and taken before mu

	mu     *sync.Mutex       // the store's, which guards the rest
	size   int64             // of all layers, the unfinished ones included
	ready  map[string]*layer // by key
	builds map[string]*build // by key
}

func (s *layerSet) totalSize() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// hasAll reports whether all of an image's layers are ready. It needs s.mu.
func (s *layerSet) hasAll(r *record) bool {
	isMissing := func(key string) bool { return s.ready[key] == nil }
	return len(r.Layers) > 0 && !slices.ContainsFunc(r.Layers, isMissing)
}

// retain adds a user to each of some layers that are ready. It needs s.mu.
func (s *layerSet) retain(keys []string) {
	for _, key := range keys {
		s.ready[key].users++
	}
}

// release takes a user from each of some layers. It needs s.mu.
func (s *layerSet) release(keys []string) {
	for _, key := range keys {
		s.ready[key].users--
	}
	s.touch(keys, time.Now())
}

// touch marks an image's layers as used. Each counts as a little older than the one beneath it, so that it is evicted
// first: it is of no use without that one.
func (s *layerSet) touch(keys []string, now time.Time) {
	for i, key := range keys {
		l := s.ready[key]
		at := now.Add(-time.Duration(i))
		if at.After(l.used) {
			l.used = at
		}
	}
}

// obtain adds a user to a layer, which it makes if no other pull does. Should that other fail, this
// one tries its own source, so one image cannot make another fail.
func (s *layerSet) obtain(ctx context.Context, key string, beneath []string, b blob, watch func(*atomic.Int64)) error {
	for tries := 0; ; {
		s.mu.Lock()
		if l := s.ready[key]; l != nil {
			l.users++
			s.mu.Unlock()
			return nil
		}
		making, taken := s.builds[key]
		if !taken {
			making = &build{done: make(chan struct{})}
			s.builds[key] = making
		}
		s.mu.Unlock()
		watch(&making.read)
		if !taken {
			err := s.build(ctx, key, beneath, b, making)
			tries++
			if tries == maxTries || !errors.Is(err, errBroken) {
				return err
			}
		}
		select {
		case <-making.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// build downloads, unpacks and publishes a layer, on which its caller then has the first use.
func (s *layerSet) build(ctx context.Context, key string, beneath []string, b blob, making *build) error {
	room := &room{layers: s}
	var lowers []string
	s.mu.Lock()
	for _, key := range beneath {
		lowers = append(lowers, s.dir.layerPath(key))
		room.beneath += s.ready[key].size
	}
	s.mu.Unlock()

	err := s.turns.run(ctx, func() error {
		path, err := os.MkdirTemp(s.dir.path("tmp"), "new")
		if err != nil {
			return err
		}
		defer s.dir.remove(path)
		dir, err := os.Open(path) // syncfs reports the writes that fail from here on
		if err != nil {
			return err
		}
		defer dir.Close()
		if err := b.unpack(ctx, path+"/fs", lowers, room, &making.read); err != nil {
			return err
		}
		return s.publish(dir, key, room.taken)
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.ready[key] = &layer{key: key, size: room.taken, users: 1}
	} else {
		s.size -= room.taken
	}
	delete(s.builds, key)
	close(making.done)
	return err
}

// publish gives a verified layer its name. One syncfs is far quicker than a sync of each file.
func (s *layerSet) publish(dir *os.File, key string, size int64) error {
	err := os.WriteFile(dir.Name()+"/size", strconv.AppendInt(nil, size, 10), 0o600)
	if err != nil {
		return err
	}
	err = unix.Syncfs(int(dir.Fd()))
	if err != nil {
		return err
	}
	err = os.Rename(dir.Name(), s.dir.path("layers", key))
	if err != nil {
		return err
	}
	if err := syncDir(s.dir.path("layers")); err != nil {
		return errors.Join(err, os.Rename(s.dir.path("layers", key), dir.Name()))
	}
	return nil
}

// load finds the layers that are on disk, and discards any that is damaged.
func (s *layerSet) load() error {
	entries, err := os.ReadDir(s.dir.path("layers"))
	for _, entry := range entries {
		l := &layer{key: entry.Name()}
		data, _ := os.ReadFile(s.dir.path("layers", l.key, "size"))
		size, damage := strconv.ParseInt(string(data), 10, 64)
		_, missing := os.Stat(s.dir.layerPath(l.key))
		l.size = size
		s.ready[l.key] = l
		s.size += size
		if err := errors.Join(damage, missing); err != nil {
			s.dir.log.Warn("a cached layer is damaged, and goes unless a job uses it", "layer", l.key, "error", err)
			s.discard(s.takeOut([]*layer{l}, 0))
		}
	}
	return err
}
