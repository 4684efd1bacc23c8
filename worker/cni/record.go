package cni

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jobd/jobd/worker"
)

const recordVersion = 1

// record is what is stored of an attachment, as JSON.
type record struct {
	Version int
	// Container is what the plugins call the attempt. It is unique on the host, and no job can guess it.
	Container string
	// Namespace is the number that the host's links know the attempt's namespace by.
	Namespace  int
	Network    json.RawMessage
	PluginDirs []string

	// Ports are the host's ends of the veth pairs, once all the plugins have succeeded.
	Ports []string `json:",omitempty"`
	// Guarded has those of the ports that have a firewall of their own, since they are in no bridge.
	Guarded []string `json:",omitempty"`
	// Refusal is what a plugin said if it failed.
	Refusal string `json:",omitempty"`

	path string
}

func (b *bridge) records() string { return filepath.Join(b.config.Dir, "attached") }

func (b *bridge) recordPath(id worker.ID) (string, error) {
	name := id.String()
	if strings.HasPrefix(name, ".") || strings.Contains(name, "/") {
		return "", fmt.Errorf("%w: the id %.100q", worker.ErrInvalid, name)
	}
	return filepath.Join(b.records(), id.String()), nil
}

// newRecord returns the record for an attempt that is not attached yet. It does not save that.
func (b *bridge) newRecord(id worker.ID) (*record, error) {
	path, err := b.recordPath(id)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); err == nil {
		return nil, fmt.Errorf("%s is attached already", id)
	}
	return &record{
		Version:   recordVersion,
		Container: "jobd-" + id.String() + "-" + rand.Text()[:12],
		// The kernel hands out small numbers, and uses them again.
		Namespace:  1<<30 + mathrand.IntN(1<<30),
		Network:    b.text,
		PluginDirs: b.config.PluginDirs,
		path:       path,
	}, os.MkdirAll(b.records(), 0o700)
}

// loadRecord reads an attempt's record, and refuses one that is damaged or has a newer version.
func (b *bridge) loadRecord(id worker.ID) (*record, error) {
	path, err := b.recordPath(id)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := &record{path: path}
	err = json.Unmarshal(data, r)
	if r.Version > recordVersion {
		return nil, fmt.Errorf("%s has version %d, and this program knows only %d", path, r.Version, recordVersion)
	}
	if err != nil || r.Container == "" {
		return nil, fmt.Errorf("%s is damaged, so its network has to be taken down by hand", path)
	}
	return r, nil
}

// tempPath is where a record is written before it is renamed. That name, too, ends in the id.
func tempPath(path string) string { return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)) }

// save writes the record durably, since a reserved address outlasts a power cut.
func (r *record) save() error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	err = os.WriteFile(tempPath(r.path), data, 0o600)
	if err != nil {
		return err
	}
	err = syncPath(tempPath(r.path))
	if err != nil {
		return err
	}
	if err := os.Rename(tempPath(r.path), r.path); err != nil {
		return err
	}
	return syncPath(filepath.Dir(r.path))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (b *bridge) removeRecord(id worker.ID) error {
	path, err := b.recordPath(id)
	if err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(tempPath(path)), os.RemoveAll(path))
}

func (b *bridge) Attached() (ids []worker.ID, err error) {
	entries, err := os.ReadDir(b.records())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	seen := map[worker.ID]bool{}
	for _, entry := range entries {
		name := strings.TrimPrefix(entry.Name(), ".")
		attempt, err := strconv.Atoi(strings.TrimPrefix(filepath.Ext(name), "."))
		id := worker.ID{Job: strings.TrimSuffix(name, filepath.Ext(name)), Attempt: attempt}
		if err == nil && !seen[id] {
			seen[id] = true
			ids = append(ids, id)
		}
	}
	return ids, err
}
