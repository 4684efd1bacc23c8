package config

import (
	"github.com/jobd/jobd/server/internal/pool"
)

// externalRuntime is the value of a pool's runtime that leaves its jobs to consumers.
const externalRuntime = "external"

// Kind returns how the pool works. This is the one place where that is worked out from its keys.
func (p Pool) Kind() pool.Kind {
	switch {
	case p.Runtime == externalRuntime:
		return pool.External
	case p.Fleet != nil:
		return pool.Fleet
	case p.Remote != nil:
		return pool.Remote
	}
	return pool.Local
}
