package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
)

// Config configures a [Store].
type Config struct {
	// Dir is made if need be, and closed to other users: layers may be private, and hold files that anyone may write.
	Dir string
	// MaxBytes caps the unpacked layers. 0 is unlimited, but a reserve of the disk is always left.
	MaxBytes int64
	// Insecure lists each HOST[:PORT] that may be reached by plain HTTP, as a registry on loopback may.
	Insecure []string
	Logger   *slog.Logger
}

// Store is a cache of unpacked images.
type Store struct {
	dir *cacheDir

	// mu guards the state of all three parts, since a lease or an eviction must see them agree. It is never held across
	// slow work on the disk.
	mu      sync.Mutex
	layers  *layerSet
	catalog *catalog
	puller  *puller
}

// Open takes over a directory, and sweeps away what a crash left in it. One Store at a time may have it.
func Open(config Config) (*Store, error) {
	if config.Dir == "" || config.MaxBytes < 0 {
		return nil, errors.New("the image cache needs a directory, and a size that is not negative")
	}
	log := cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	registries, err := newRegistries(config.Insecure, log)
	if err != nil {
		return nil, err
	}
	dir, err := openCacheDir(config.Dir, log)
	if err != nil {
		return nil, fmt.Errorf("opening the image cache: %w", err)
	}

	s := &Store{dir: dir}
	turns := make(turnstile, maxTurns)
	s.layers = &layerSet{
		dir:      dir,
		maxBytes: config.MaxBytes,
		turns:    turns,
		mu:       &s.mu,
		ready:    map[string]*layer{},
		builds:   map[string]*build{},
	}
	s.catalog = &catalog{dir: dir, layers: s.layers, mu: &s.mu, names: map[string]*record{}, pins: map[string]*record{}}
	s.puller = &puller{
		log:        log,
		registries: registries,
		layers:     s.layers,
		catalog:    s.catalog,
		turns:      turns,
		mu:         &s.mu,
		pulls:      map[*pull]struct{}{},
		latest:     map[string]*pull{},
	}
	if err := s.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the image cache: %w", err), s.Close())
	}
	return s, nil
}

func (s *Store) load() error {
	if err := s.dir.prepare(); err != nil {
		return err
	}
	if err := s.layers.load(); err != nil {
		return err
	}
	if err := errors.Join(s.catalog.loadNames(), s.catalog.loadPins()); err != nil {
		return err
	}
	s.layers.shrinkToLimit() // the limit may have been lowered
	return nil
}

// Close ends the pulls and waits for them. Layers stay where they are, for the jobs that use them.
func (s *Store) Close() error {
	if first := s.puller.close(); !first {
		return nil
	}
	return s.dir.close()
}

// Size returns the bytes that count against [Config.MaxBytes].
func (s *Store) Size() int64 { return s.layers.totalSize() }

// turnstile bounds how many goroutines read manifests or unpack at once, and so the memory that they take.
type turnstile chan struct{}

// run does the work once few enough others are running.
func (t turnstile) run(ctx context.Context, work func() error) error {
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		return work()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
