package image

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/atomicwriter"
)

const pinVersion = 1

// pin is the content of a file in pins/. It has a whole record, since the one in names/ may be dropped.
type pin struct {
	Version int
	Holder  string
	Image   *record
}

func (s *Store) pinPath(holder string) string { return s.path("pins", hashText(holder)) }

// Pin keeps a cached image from being evicted until [Store.Unpin], also after a restart. The reference must have a digest.
// A holder has one image, so a second Pin changes nothing. The error is [ErrNotFound] if the image is not in the cache.
func (s *Store) Pin(holder string, ref Reference) error {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.mu.Lock()
	image := s.lookUp(ref.cacheName())
	known := s.pins[holder] != nil
	if known || image == nil || !s.complete(image) {
		s.mu.Unlock()
		if known {
			return nil
		}
		return fmt.Errorf("%w: %s is no longer in the cache", ErrNotFound, ref)
	}
	s.addPin(holder, image)
	s.mu.Unlock()

	data, err := json.Marshal(pin{Version: pinVersion, Holder: holder, Image: image})
	if err == nil {
		err = errors.Join(atomicwriter.WriteFile(s.pinPath(holder), data, 0o600), syncDir(s.path("pins")))
	}
	if err != nil {
		s.dropPin(holder)
	}
	return diskError(err)
}

// Unpin lets go of a holder's image, if it has one.
func (s *Store) Unpin(holder string) {
	s.saving.Lock()
	defer s.saving.Unlock()
	s.dropPin(holder)
}

// Holders returns those who have an image pinned.
func (s *Store) Holders() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.pins))
}

// addPin needs s.mu, and a record that is complete.
func (s *Store) addPin(holder string, image *record) {
	s.pins[holder] = image
	for _, key := range image.Layers {
		s.layers[key].users++
	}
}

// dropPin needs s.saving.
func (s *Store) dropPin(holder string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if image := s.pins[holder]; image != nil {
		delete(s.pins, holder)
		s.release(image.Layers)
		s.remove(s.pinPath(holder))
	}
}

// lookUp returns what a name stands for, or nil. It needs s.mu.
func (s *Store) lookUp(name string) *record {
	if image := s.names[name]; image != nil {
		return image
	}
	for _, image := range s.pins {
		if image.Name == name {
			return image
		}
	}
	return nil
}

func (s *Store) loadPins() error {
	pins, err := readPins(s.dir)
	for _, p := range pins {
		if s.complete(p.Image) {
			s.addPin(p.Holder, p.Image)
			continue
		}
		s.log.Warn("a pinned image has lost a layer, and must be fetched again", "holder", p.Holder)
		s.remove(s.pinPath(p.Holder))
	}
	return err
}

// readPins passes over a file that is being written, or is damaged.
func readPins(dir string) (pins []pin, _ error) {
	entries, err := os.ReadDir(filepath.Join(dir, "pins"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		var p pin
		data, _ := os.ReadFile(filepath.Join(dir, "pins", entry.Name()))
		if json.Unmarshal(data, &p) != nil || p.Image == nil || hashText(p.Holder) != entry.Name() {
			continue
		}
		if p.Version != pinVersion {
			return nil, fmt.Errorf("the pin of %s has the format %d, and this version reads only %d", p.Holder, p.Version, pinVersion)
		}
		pins = append(pins, p)
	}
	return pins, err
}

// PinnedPaths returns the paths within a store's directory that a copy needs, to have the pinned images.
// The store may be open.
func PinnedPaths(dir string) ([]string, error) {
	pins, err := readPins(dir)
	paths := []string{"version"}
	for _, p := range pins {
		paths = append(paths, filepath.Join("pins", hashText(p.Holder)))
		for _, key := range p.Image.Layers {
			paths = append(paths, filepath.Join("layers", key))
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}
