package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/moby/sys/atomicwriter"
	"golang.org/x/sys/unix"
)

const formatVersion = "1"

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
	dir      string
	maxBytes int64
	insecure []string
	log      *slog.Logger
	lock     *os.File // dir, with an exclusive flock
	http     *http.Transport
	patience time.Duration // with a registry that stalls
	turns    chan struct{} // one is held to read manifests or to unpack, which bounds memory
	pulling  sync.WaitGroup

	// These two are held across slow work on the disk, and are taken before mu.
	evicting, saving sync.Mutex

	mu     sync.Mutex // guards what follows
	closed bool
	size   int64             // of layers, the unfinished ones included
	layers map[string]*layer // by key
	builds map[string]*build // by key
	names  map[string]*record
	pins   map[string]*record // by holder
	pulls  map[*pull]struct{}
	latest map[string]*pull // by name
}

// Open takes over a directory, and sweeps away what a crash left in it. One Store at a time may have it.
func Open(config Config) (*Store, error) {
	if config.Dir == "" || config.MaxBytes < 0 {
		return nil, errors.New("the image cache needs a directory, and a size that is not negative")
	}
	s := &Store{
		maxBytes: config.MaxBytes,
		log:      cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
		http:     newTransport(),
		patience: patience,
		turns:    make(chan struct{}, maxTurns),
		layers:   map[string]*layer{},
		builds:   map[string]*build{},
		names:    map[string]*record{},
		pins:     map[string]*record{},
		pulls:    map[*pull]struct{}{},
		latest:   map[string]*pull{},
	}
	for _, host := range config.Insecure {
		if !hostSyntax.MatchString(canonicalHost(host)) {
			return nil, fmt.Errorf("the insecure registry %.100q is not HOST or HOST:PORT", host)
		}
		s.insecure = append(s.insecure, canonicalHost(host))
	}
	if err := s.claim(config.Dir); err != nil {
		return nil, fmt.Errorf("opening the image cache: %w", err)
	}
	if err := s.load(); err != nil {
		return nil, errors.Join(fmt.Errorf("opening the image cache: %w", err), s.Close())
	}
	return s, nil
}

func (s *Store) claim(dir string) (err error) {
	s.dir, err = filepath.Abs(dir)
	if err != nil {
		return err
	}
	err = os.MkdirAll(s.dir, 0o700)
	if err != nil {
		return err
	}
	s.lock, err = os.Open(s.dir)
	if err != nil {
		return err
	}
	if err := unix.Flock(int(s.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		s.lock.Close()
		return fmt.Errorf("%s is in use by another process: %w", s.dir, err)
	}
	return nil
}

func (s *Store) load() error {
	if err := errors.Join(s.lock.Chmod(0o700), s.checkVersion()); err != nil {
		return err
	}
	s.remove(s.path("tmp"))
	for _, dir := range []string{"layers", "names", "pins", "tmp"} {
		if err := os.MkdirAll(s.path(dir), 0o700); err != nil {
			return err
		}
	}
	if err := s.loadLayers(); err != nil {
		return err
	}
	if err := errors.Join(s.loadNames(), s.loadPins()); err != nil {
		return err
	}
	// The cap may have been lowered.
	for s.maxBytes > 0 && s.size > s.maxBytes && s.evict(1) {
		continue
	}
	return nil
}

func (s *Store) checkVersion() error {
	data, err := os.ReadFile(s.path("version"))
	if errors.Is(err, fs.ErrNotExist) {
		return atomicwriter.WriteFile(s.path("version"), []byte(formatVersion+"\n"), 0o600)
	}
	found := strings.TrimSpace(string(data))
	if err == nil && found != formatVersion {
		return fmt.Errorf("%s has the format %.20q, and this version reads only %s: upgrade, or remove it while no job runs", s.dir, found, formatVersion)
	}
	return err
}

// Close ends the pulls and waits for them. Layers stay where they are, for the jobs that use them.
func (s *Store) Close() error {
	s.mu.Lock()
	again := s.closed
	s.closed = true
	for p := range s.pulls {
		p.cancel(errClosed)
	}
	s.mu.Unlock()
	s.pulling.Wait()
	if again {
		return nil
	}
	s.http.CloseIdleConnections()
	// A child that is between fork and exec shares the lock, so closing is not enough.
	return errors.Join(unix.Flock(int(s.lock.Fd()), unix.LOCK_UN), s.lock.Close())
}

// Size returns the bytes that count against [Config.MaxBytes].
func (s *Store) Size() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// inTurn runs work once few enough others are running.
func (s *Store) inTurn(ctx context.Context, work func() error) error {
	select {
	case s.turns <- struct{}{}:
		defer func() { <-s.turns }()
		return work()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Store) path(parts ...string) string { return s.dir + "/" + filepath.Join(parts...) }

func (s *Store) remove(path string) {
	if err := os.RemoveAll(path); err != nil {
		s.log.Warn("cannot clean the image cache", "error", err)
	}
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
