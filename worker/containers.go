package worker

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/jobd/jobd/worker/internal/control"
)

// copyShim makes the file that containers have as their pid 1. They need one that no upgrade
// replaces, since a checkpoint is of no use without the very program that it holds.
func (w *Worker) copyShim() (string, error) {
	w.initMu.Lock()
	defer w.initMu.Unlock()
	path := filepath.Join(w.dir, control.InitName)
	if w.initCopied {
		return path, nil
	}
	program, err := os.ReadFile(w.shim)
	if err == nil {
		err = errors.Join(os.RemoveAll(path), os.WriteFile(path, program, 0o700))
	}
	w.initCopied = err == nil
	return path, err
}

func (a *Attempt) containerDir() string {
	return filepath.Join(a.home, control.ContainerName)
}

// makeContainer gives the attempt a container's files: new ones, or those of the checkpoint that old has.
func (a *Attempt) makeContainer(old *Attempt) error {
	err := os.Mkdir(a.containerDir(), 0o700)
	if err != nil {
		return err
	}
	if old != nil {
		return a.inherit(old)
	}
	init, err := a.worker.copyShim()
	if err != nil {
		return err
	}
	return os.Link(init, filepath.Join(a.containerDir(), control.InitName))
}

// removeContainer deletes what is no part of a checkpoint, once the shim and so the mounts are gone.
func (a *Attempt) removeContainer() error {
	dirs := []string{a.containerDir()}
	if a.view.Get().status().Reason == Checkpointed {
		dirs = []string{filepath.Join(dirs[0], control.ScratchName), filepath.Join(dirs[0], control.RestoredName)}
	}
	if a.manifest.Litter != "" {
		dirs = append(dirs, a.manifest.Litter)
	}
	var err error
	for _, dir := range dirs {
		err = errors.Join(err, RemoveDir(dir))
	}
	return err
}
