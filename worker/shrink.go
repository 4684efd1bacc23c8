package worker

import (
	"errors"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/ringlog"
)

// StoredOutput returns about how many bytes of output the attempt has on disk, or had when it ended.
func (a *Attempt) StoredOutput() int64 {
	written := a.view.Get().Output
	return max(0, written.Stored-written.Start)
}

// ShrinkOutput lowers, for good, how much of its latest output an attempt keeps. Readers get a gap
// with the cause [Evicted]. One that is running keeps at least 1 KiB, and all that a holding reader
// has not had.
func (a *Attempt) ShrinkOutput(keep int64) error {
	dir, err := a.openDir()
	if err != nil {
		return err
	}
	defer dir.Close()
	log := ringlog.Log{Dir: dir, Name: control.OutputName}
	view := a.view.Get()
	err = log.MarkEvicted()
	if view.Exit == nil {
		a.shim.send(control.Command{Shrink: max(keep, 1<<10)})
		return err
	}
	return errors.Join(err, log.KeepTail(keep, view.Output))
}
