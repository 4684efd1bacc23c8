package tomlfile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// These keep the decoder quick: it compares each key of a table with all before it.
const (
	maxKeysInTable = 10_000
	maxKeys        = 100_000
	maxDepth       = 8
)

// keyCounter counts a file's distinct keys and tables.
type keyCounter struct {
	seen    map[string]bool
	inTable map[string]int
}

// checkLimits refuses a file whose keys are too many or too deep. It leaves any mistake in its syntax to the decoder.
func (f File) checkLimits() error {
	counter := keyCounter{seen: map[string]bool{}, inTable: map[string]int{}}
	for key := range f.Keys {
		if err := counter.add(key.Path, key.value); err != nil {
			return fmt.Errorf("%s: %w", f.at(key), err)
		}
	}
	return nil
}

// add counts a key, the tables that it lies in, and any keys within its value, which may be nil.
func (c keyCounter) add(path []string, value *unstable.Node) error {
	if len(path) > maxDepth {
		return fmt.Errorf("keys, lists and tables are nested deeper than the limit of %d", maxDepth)
	}
	for depth := range path {
		table := strings.Join(path[:depth], "\x00")
		key := strings.Join(path[:depth+1], "\x00")
		if !c.seen[key] {
			c.seen[key] = true
			c.inTable[table]++
		}
		if c.inTable[table] > maxKeysInTable || len(c.seen) > maxKeys {
			return fmt.Errorf("there are more keys than the limit of %d in one table, or of %d in all", maxKeysInTable, maxKeys)
		}
	}
	if value == nil || (value.Kind != unstable.InlineTable && value.Kind != unstable.Array) {
		return nil
	}
	for children := value.Children(); children.Next(); {
		child := children.Node()
		inner := Key{Path: []string{""}, value: child} // a list's item has no key
		if child.Kind == unstable.KeyValue {
			inner = keyOf(child)
		}
		if err := c.add(slices.Concat(path, inner.Path), inner.value); err != nil {
			return err
		}
	}
	return nil
}
