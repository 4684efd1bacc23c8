package guest

import (
	"errors"
	"os"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// exitWriter is how a container's pid 1 tells the shim of the job's exit.
type exitWriter struct{ key control.Key }

// newExitWriter must be called before pid 1 reports that it is ready, since the shim then removes the key.
func newExitWriter() (exitWriter, error) {
	key, err := os.ReadFile(sandbox.GuestDir + "/" + control.KeyName)
	return exitWriter{key}, err
}

// write overwrites the start of a file in one step, since this process may be killed at any moment.
func (w exitWriter) write(name string, exit control.Exit) error {
	line, err := w.key.Seal(name, exit)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(sandbox.GuestDir+"/"+name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(line)
	return errors.Join(err, file.Close())
}
