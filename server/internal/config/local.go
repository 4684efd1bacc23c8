package config

import (
	"errors"
	"path/filepath"
	"slices"
)

const (
	// NoSocket is the value of --socket for a server that has none.
	NoSocket = "none"
	// noGroups is the value of --local-groups that lets no group in.
	noGroups          = "none"
	defaultLocalGroup = "jobd"
)

// completeLocal checks the settings for local accounts, and fills in the local groups.
func (c *Config) completeLocal() (err error) {
	if c.LocalGroups == nil {
		c.LocalGroups = []string{defaultLocalGroup}
	}
	c.LocalGroups = slices.DeleteFunc(slices.Clone(c.LocalGroups), func(name string) bool { return name == noGroups || name == "" })

	switch {
	case c.Personal && (c.Database != "" || c.Socket == NoSocket):
		return errors.New("--personal needs a socket, and goes with no --database")
	case c.Personal && c.StateDir == "":
		return errors.New("--personal needs a --state-dir of its own")
	case c.Socket != "" && c.Socket != NoSocket:
		c.Socket, err = filepath.Abs(c.Socket)
	}
	return err
}
