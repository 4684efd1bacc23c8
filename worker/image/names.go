package image

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/moby/sys/atomicwriter"
)

// maxNames bounds the records, which outlive their layers and are not counted as size.
const maxNames = 2048

// record is what a name stood for. Only used changes, under Store.mu.
type record struct {
	Name   string
	Stamp  string `json:",omitempty"` // see [Reference.stamp]
	Digest string
	Layers []string // keys, lowest first
	defaults

	used, asked time.Time
}

func hashText(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func (s *Store) namePath(name string) string { return s.path("names", hashText(name)) }

// complete needs s.mu.
func (s *Store) complete(r *record) bool {
	return len(r.Layers) > 0 && !slices.ContainsFunc(r.Layers, func(key string) bool { return s.layers[key] == nil })
}

// remember records a pull's result under its digest, and under its tag unless a later pull speaks for that.
func (s *Store) remember(p *pull, result *record) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	if err := s.save(*result, p.ref.Pin(result.Digest).cacheName(), ""); err != nil {
		return err
	}
	s.mu.Lock()
	tagged := p.ref.wanted() == "" && s.latest[p.ref.cacheName()] == p
	s.mu.Unlock()
	if tagged {
		return s.save(*result, p.ref.cacheName(), p.stamp)
	}
	return nil
}

// save needs s.saving.
func (s *Store) save(r record, name, stamp string) error {
	r.Name = name
	r.Stamp = stamp
	r.used = time.Now()
	s.mu.Lock()
	old := s.names[name]
	s.mu.Unlock()
	if old == nil || old.Digest != r.Digest || old.Stamp != r.Stamp || !slices.Equal(old.Layers, r.Layers) {
		data, err := json.Marshal(r)
		if err != nil {
			return err
		}
		err = atomicwriter.WriteFile(s.namePath(name), data, 0o600)
		if err != nil {
			return err
		}
		if err := syncDir(s.path("names")); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.names[name] = &r
	if len(s.names) > maxNames {
		oldest := slices.MinFunc(slices.Collect(maps.Values(s.names)), func(a, b *record) int { return a.used.Compare(b.used) })
		delete(s.names, oldest.Name)
		s.remove(s.namePath(oldest.Name))
	}
	return os.Chtimes(s.namePath(name), time.Time{}, r.used)
}

// loadNames drops a record that is damaged or has lost a layer: the image is simply fetched again.
func (s *Store) loadNames() error {
	entries, err := os.ReadDir(s.path("names"))
	for _, entry := range entries {
		path := s.path("names", entry.Name())
		r := new(record)
		data, _ := os.ReadFile(path)
		info, err := entry.Info()
		if err != nil || json.Unmarshal(data, r) != nil || s.namePath(r.Name) != path || !s.complete(r) {
			s.remove(path)
			continue
		}
		r.used = info.ModTime()
		s.names[r.Name] = r
		s.touch(r.Layers, r.used)
	}
	return err
}
