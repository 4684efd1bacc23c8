package image

import (
	"context"
	"errors"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxTries is how often a layer is asked for, if the connection breaks.
const maxTries = 3

// layer is one that is ready. Store.mu guards it.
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

func (s *Store) layerPath(key string) string { return s.path("layers", key, "fs") }

// release needs s.mu.
func (s *Store) release(keys []string) {
	for _, key := range keys {
		s.layers[key].users--
	}
	s.touch(keys, time.Now())
}

// touch makes each layer a little older than the one beneath, without which it is of no use.
func (s *Store) touch(keys []string, now time.Time) {
	for i, key := range keys {
		l := s.layers[key]
		at := now.Add(-time.Duration(i))
		if at.After(l.used) {
			l.used = at
		}
	}
}

// obtain adds a user to a layer, which it makes if no other pull does. Should that other fail, this
// one tries its own source, so one image cannot make another fail.
func (s *Store) obtain(ctx context.Context, key string, beneath []string, b blob, watch func(*atomic.Int64)) error {
	for tries := 0; ; {
		s.mu.Lock()
		if l := s.layers[key]; l != nil {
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

func (s *Store) build(ctx context.Context, key string, beneath []string, b blob, making *build) error {
	room := &room{store: s}
	var lowers []string
	s.mu.Lock()
	for _, key := range beneath {
		lowers = append(lowers, s.layerPath(key))
		room.beneath += s.layers[key].size
	}
	s.mu.Unlock()

	err := s.inTurn(ctx, func() error {
		path, err := os.MkdirTemp(s.path("tmp"), "new")
		if err != nil {
			return err
		}
		defer s.remove(path)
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
		s.layers[key] = &layer{key: key, size: room.taken, users: 1}
	} else {
		s.size -= room.taken
	}
	delete(s.builds, key)
	close(making.done)
	return err
}

// publish gives a verified layer its name. One syncfs is far quicker than a sync of each file.
func (s *Store) publish(dir *os.File, key string, size int64) error {
	err := os.WriteFile(dir.Name()+"/size", strconv.AppendInt(nil, size, 10), 0o600)
	if err != nil {
		return err
	}
	err = unix.Syncfs(int(dir.Fd()))
	if err != nil {
		return err
	}
	err = os.Rename(dir.Name(), s.path("layers", key))
	if err != nil {
		return err
	}
	if err := syncDir(s.path("layers")); err != nil {
		return errors.Join(err, os.Rename(s.path("layers", key), dir.Name()))
	}
	return nil
}

func (s *Store) loadLayers() error {
	entries, err := os.ReadDir(s.path("layers"))
	for _, entry := range entries {
		l := &layer{key: entry.Name()}
		data, _ := os.ReadFile(s.path("layers", l.key, "size"))
		size, damage := strconv.ParseInt(string(data), 10, 64)
		_, missing := os.Stat(s.layerPath(l.key))
		l.size = size
		s.layers[l.key] = l
		s.size = s.size + size
		if err := errors.Join(damage, missing); err != nil {
			s.log.Warn("a cached layer is damaged, and goes unless a job uses it", "layer", l.key, "error", err)
			s.discard(s.takeOut([]*layer{l}, 0))
		}
	}
	return err
}
