package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/jobd/jobd/worker"
)

const (
	// DefaultPool always exists.
	DefaultPool  = "default"
	defaultSlots = 1024
)

// Pool is a group of slots for jobs.
type Pool struct {
	Slots   *int   `toml:"slots"` // never nil after Load
	Runtime string `toml:"runtime"`
}

var poolName = regexp.MustCompile(`^[a-z0-9][\w.-]{0,63}$`)

func (c *Config) completePools() error {
	given := c.Pools
	c.Pools = map[string]Pool{}
	for name, pool := range given {
		name = strings.ToLower(name)
		pool.Slots, pool.Runtime = cmp.Or(pool.Slots, new(defaultSlots)), strings.ToLower(cmp.Or(pool.Runtime, worker.Process().Name()))
		switch _, twice := c.Pools[name]; {
		case twice || !poolName.MatchString(name):
			return fmt.Errorf("pools.%q: a pool's name is up to 64 letters, digits, dots, hyphens and underscores, and is its own in any letter case", name)
		case *pool.Slots < 1:
			return fmt.Errorf("pools.%s.slots must be at least 1", name)
		case pool.Runtime != worker.Process().Name():
			return fmt.Errorf("pools.%s.runtime is %q, but the only runtime is process", name, pool.Runtime)
		}
		c.Pools[name] = pool
	}
	if _, ok := c.Pools[DefaultPool]; !ok {
		c.Pools[DefaultPool] = Pool{Slots: new(defaultSlots), Runtime: worker.Process().Name()}
	}
	return nil
}
