package worker_test

import (
	"testing"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/container"
)

// The tests inside package worker cannot import a package that imports it.
func init() {
	worker.Runtimes = func() []worker.Runtime {
		all := []worker.Runtime{worker.Process(), container.Runc(container.RuncConfig{})}
		if testing.Short() { // the VM's emulation is too slow for a second kernel
			return all
		}
		return append(all, container.GVisor(container.GVisorConfig{}))
	}
}
