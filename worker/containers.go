package worker

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/jobd/jobd/worker/internal/control"
)

// initCopy is the worker's copy of jobd-shim, which containers have as their pid 1. An upgrade must not replace that
// file, since a checkpoint can be restored only with the very program that it was made with.
type initCopy struct {
	source, path string

	mu     sync.Mutex // guards copied
	copied bool
}

// linkTo gives the copy another name. The first call makes the copy.
func (c *initCopy) linkTo(name string) error {
	if err := c.ensure(); err != nil {
		return err
	}
	return os.Link(c.path, name)
}

func (c *initCopy) ensure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.copied {
		return nil
	}
	program, err := os.ReadFile(c.source)
	if err != nil {
		return err
	}
	// An earlier worker's copy may still be linked from checkpoints, so it is unlinked and not overwritten.
	err = errors.Join(os.RemoveAll(c.path), os.WriteFile(c.path, program, 0o700), os.Chmod(c.path, 0o755))
	c.copied = err == nil
	return err
}

func containerDir(home string) string { return filepath.Join(home, control.ContainerName) }

// makeContainer gives the attempt a container's files: new ones, or those of its checkpoint.
func (l *launcher) makeContainer() error {
	dir := containerDir(l.home)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if l.checkpoint != nil {
		return l.copyCheckpoint()
	}
	return l.worker.init.linkTo(filepath.Join(dir, control.InitName))
}

// removeContainer deletes a container's files, but for those of a checkpoint. The shim, and so the container's mounts,
// must be gone.
func removeContainer(a *Attempt) error {
	dir := containerDir(a.home)
	unneeded := []string{dir}
	if a.view.Get().status().Reason == Checkpointed {
		unneeded = []string{filepath.Join(dir, control.ScratchName), filepath.Join(dir, control.RestoredName)}
	}
	if a.manifest.RuntimeDir != "" {
		unneeded = append(unneeded, a.manifest.RuntimeDir)
	}
	var err error
	for _, path := range unneeded {
		err = errors.Join(err, RemoveDir(path))
	}
	return err
}
