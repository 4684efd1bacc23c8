package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/cdi"
	"github.com/jobd/jobd/worker/container"
	"github.com/jobd/jobd/worker/image"
)

// Runtime is one that the server knows.
type Runtime struct {
	worker.Runtime
	// Wanted is whether a setting speaks of it, so that it ought to work.
	Wanted bool
}

// Runtimes returns the runtimes that run jobs on this host.
func (c *Config) Runtimes() []Runtime {
	gvisor := container.GVisorConfig{Program: c.Runsc, Platform: c.GVisorPlatform, Root: c.GVisorRoot}
	all := []Runtime{
		{worker.Process(), true},
		{container.Runc(container.RuncConfig{Program: c.Runc}), c.Runc != ""},
		{container.GVisor(gvisor), c.Runsc+c.GVisorPlatform+c.GVisorRoot != ""},
	}
	for _, pool := range c.Pools {
		for i, runtime := range all {
			all[i].Wanted = runtime.Wanted || slices.Contains(pool.Runtimes, runtime.Name()) || slices.Contains(pool.Fallback, runtime.Name())
		}
	}
	return all
}

// RuntimeNames returns the names of the runtimes that test picks, or of all if test is nil.
func (c *Config) RuntimeNames(test func(worker.Runtime) bool) (names []string) {
	for _, runtime := range c.Runtimes() {
		if test == nil || test(runtime.Runtime) {
			names = append(names, runtime.Name())
		}
	}
	return names
}

// RuntimesOf returns the names of the runtimes that a pool's jobs may ask for.
func (c *Config) RuntimesOf(p Pool) []string {
	if p.Kind().RunsRemotely() {
		return p.Runtimes
	}
	return c.RuntimeNames(func(r worker.Runtime) bool { return p.Allows(r.Name()) })
}

// Allows reports whether a job of the pool may ask for a runtime.
func (p Pool) Allows(runtime string) bool {
	return !p.Kind().RunsOutside() && (p.Runtimes == nil || slices.Contains(p.Runtimes, runtime))
}

// completeRuntimes checks the server's runtime and GPUs, and makes the runtimes' paths absolute.
func (c *Config) completeRuntimes() (err error) {
	names := c.RuntimeNames(nil)
	c.Runtime = strings.ToLower(c.Runtime)
	if c.Runtime != "" && !slices.Contains(names, c.Runtime) {
		return fmt.Errorf("--runtime is %q, but must be one of %s", c.Runtime, strings.Join(names, ", "))
	}
	for i, name := range c.GPUs {
		_, err := cdi.Class(name)
		if err != nil || slices.Index(c.GPUs, name) < i {
			return fmt.Errorf("--gpus has %q, but must list each GPU once, by a CDI name such as nvidia.com/gpu=0", name)
		}
	}
	// Make the paths absolute, since shims have another working directory.
	for _, path := range []*string{&c.Runc, &c.Runsc, &c.GVisorRoot} {
		onPath := path != &c.GVisorRoot && !strings.Contains(*path, "/") // a program's bare name is looked up
		if *path != "" && !onPath {
			*path, err = filepath.Abs(*path)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// completePoolRuntimes settles which runtimes a local pool has. Its errors begin with the key.
func (c *Config) completePoolRuntimes(pool *Pool) error {
	if pool.Remote != nil {
		return nil
	}
	names := c.RuntimeNames(nil)
	for key, list := range map[string][]string{"runtimes": pool.Runtimes, "fallback": pool.Fallback} {
		for i := range list {
			list[i] = strings.ToLower(list[i])
			if !slices.Contains(names, list[i]) {
				return fmt.Errorf("%s has %q, but each must be one of %s", key, list[i], strings.Join(names, ", "))
			}
		}
	}
	own := pool.Runtime
	chosen := cmp.Or(pool.Runtime, c.Runtime)
	pool.Runtime = cmp.Or(chosen, worker.Process().Name())
	switch {
	case pool.Kind().RunsOutside() && (pool.Runtimes != nil || pool.Fallback != nil || pool.Image != ""):
		return errors.New("runtime is external, so the pool has no runtimes, fallback or image")
	case pool.Kind().RunsOutside():
		return nil
	case !slices.Contains(names, pool.Runtime):
		return fmt.Errorf("runtime is %q, but must be one of %s, %s", pool.Runtime, strings.Join(slices.Concat(names, RemoteRuntimes), ", "), externalRuntime)
	case isEmpty(pool.Runtimes):
		return errors.New("runtimes cannot be an empty list; set runtime alone to allow only that one")
	case own == "" && !pool.Allows(pool.Runtime):
		return fmt.Errorf("runtimes lacks %s, which its jobs get by default; set the pool's runtime", pool.Runtime)
	case chosen != "" && !slices.Contains(pool.Runtimes, chosen):
		pool.Runtimes = append([]string{chosen}, pool.Runtimes...)
	}
	if pool.Image == "" {
		return nil
	}
	_, err := image.Parse(pool.Image)
	if err != nil {
		return fmt.Errorf("image: %w", err)
	}
	if c.RuntimeNames(func(r worker.Runtime) bool { return r.Capabilities().Images && pool.Allows(r.Name()) }) == nil {
		return errors.New("image is set, and none of its runtimes takes one")
	}
	return nil
}
