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

// Pin keeps a cached image from being evicted until [Store.Unpin], also after a restart. The reference must have a digest.
// A holder has one image, so a second Pin changes nothing. The error is [ErrNotFound] if the image is not in the cache.
func (s *Store) Pin(holder string, ref Reference) error {
	return s.catalog.pin(holder, ref)
}

// pin keeps an image in the cache for a holder, and saves that on disk.
func (c *catalog) pin(holder string, ref Reference) error {
	c.saving.Lock()
	defer c.saving.Unlock()
	image, err := c.takePin(holder, ref)
	if image == nil {
		return err
	}
	data, err := json.Marshal(pin{Version: pinVersion, Holder: holder, Image: image})
	if err == nil {
		err = errors.Join(atomicwriter.WriteFile(c.dir.pinPath(holder), data, 0o600), syncDir(c.dir.path("pins")))
	}
	if err != nil {
		c.dropPin(holder)
	}
	return diskError(err)
}

// takePin pins an image in memory, and returns it. It returns nil if the holder already has one.
func (c *catalog) takePin(holder string, ref Reference) (*record, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pins[holder] != nil {
		return nil, nil
	}
	image := c.lookUp(ref)
	if image == nil || !c.layers.hasAll(image) {
		return nil, fmt.Errorf("%w: %s is no longer in the cache", ErrNotFound, ref)
	}
	c.addPin(holder, image)
	return image, nil
}

// Unpin lets go of a holder's image, if it has one.
func (s *Store) Unpin(holder string) {
	s.catalog.saving.Lock()
	defer s.catalog.saving.Unlock()
	s.catalog.dropPin(holder)
}

// Holders returns those who have an image pinned.
func (s *Store) Holders() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.catalog.pins))
}

// addPin needs c.mu, and all of the image's layers.
func (c *catalog) addPin(holder string, image *record) {
	c.pins[holder] = image
	c.layers.retain(image.Layers)
}

// dropPin lets go of a holder's image. It needs c.saving.
func (c *catalog) dropPin(holder string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if image := c.pins[holder]; image != nil {
		delete(c.pins, holder)
		c.layers.release(image.Layers)
		c.dir.remove(c.dir.pinPath(holder))
	}
}

func (c *catalog) loadPins() error {
	pins, err := readPins(c.dir.root)
	for _, p := range pins {
		if c.layers.hasAll(p.Image) {
			c.addPin(p.Holder, p.Image)
			continue
		}
		c.dir.log.Warn("a pinned image has lost a layer, and must be fetched again", "holder", p.Holder)
		c.dir.remove(c.dir.pinPath(p.Holder))
	}
	return err
}

// readPins returns the pins in a store's directory. It passes over a file that is being written, or is damaged.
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
