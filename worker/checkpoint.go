package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/jobd/jobd/worker/internal/control"
)

// ErrCheckpoint is the error for a checkpoint that was tried and failed. The attempt runs on.
var ErrCheckpoint = errors.New("the checkpoint failed")

// Checkpoint saves the processes and files of an attempt that is [Started], for [Spec.Restore], and
// returns its final status. An attempt in another state, or one that ends otherwise meanwhile, is an
// [ErrTransition]. The checkpoint goes ahead even if ctx ends first. It lasts until [Worker.Remove].
func (a *Attempt) Checkpoint(ctx context.Context) (Status, error) {
	if <-a.connected; a.State() != Started || a.conn == nil {
		return a.Status(), fmt.Errorf("%w: %v is %v, so it cannot be checkpointed", ErrTransition, a.id, a.State())
	} else if !a.manifest.Can.Checkpoint {
		return a.Status(), &CapabilityError{a.manifest.Runtime, "checkpoint"}
	}
	select {
	case a.saving <- struct{}{}:
		defer func() { <-a.saving }()
	case <-ctx.Done():
		return a.Status(), ctx.Err()
	}
	try := rand.Text()
	for a.send(control.Command{Checkpoint: try}); ; {
		view, changed := a.view.Watch()
		switch status := view.status(); {
		case status.Reason == Checkpointed:
			return status, nil
		case view.Exit != nil:
			return status, fmt.Errorf("%w: %v ended before it was saved", ErrTransition, a.id)
		case view.Unsaved.Try == try:
			return a.Status(), fmt.Errorf("%w, and the job runs on: %s", ErrCheckpoint, view.Unsaved.Message)
		}
		if err := a.await(ctx, changed); err != nil {
			return a.Status(), err
		}
	}
}

// findCheckpoint returns the attempt that spec restores.
func (w *Worker) findCheckpoint(spec *Spec) (*Attempt, error) {
	old, err := w.Attempt(spec.Restore)
	if errors.Is(err, ErrNotFound) {
		return nil, fmt.Errorf("%w: the checkpoint of %v has been removed", ErrInvalid, spec.Restore)
	} else if err != nil {
		return nil, err
	}
	switch status := old.Status(); {
	case status.Reason != Checkpointed:
		return nil, fmt.Errorf("%w: %v was not checkpointed", ErrInvalid, old.id)
	case status.Runtime != spec.Runtime.Name():
		return nil, fmt.Errorf("%w: %v was checkpointed in %s, so %s cannot restore it", ErrInvalid, old.id, status.Runtime, spec.Runtime.Name())
	case status.ImageDigest != spec.Image.Digest:
		return nil, fmt.Errorf("%w: %v ran from the image %s, and this one is %s", ErrInvalid, old.id, status.ImageDigest, spec.Image.Digest)
	}
	return old, nil
}

// inherit gives the attempt its own copy of all that old has left, so that old can be restored again or removed.
func (a *Attempt) inherit(old *Attempt) error {
	from, to := old.containerDir(), a.containerDir()
	return errors.Join(
		copyTree(old.Dir(), a.Dir(), "--reflink=auto"),
		copyTree(filepath.Join(from, control.ChangesName), filepath.Join(to, control.ChangesName), "--reflink=auto"),
		copyTree(filepath.Join(from, control.SavedName), filepath.Join(to, control.RestoredName), "--link"),
		copyTree(filepath.Join(from, control.InitName), filepath.Join(to, control.InitName), "--link"),
	)
}

// copyTree keeps owners, holes, hard links and overlayfs's marks, all of which a restored process may depend on.
func copyTree(from, to, how string) error {
	if output, err := exec.Command("cp", "--archive", "--no-target-directory", how, from, to).CombinedOutput(); err != nil {
		return fmt.Errorf("copy a checkpoint's files: %w: %.500s", err, output)
	}
	return nil
}
