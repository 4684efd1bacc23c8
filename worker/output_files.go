package worker

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/jobd/jobd/worker/internal/control"
)

// OutputFiles names regular files that get a copy of an attempt's streams. They are written as its account.
//
// With [Spec.Here] a path may be any, and is relative to the working directory. Otherwise it must lie within JOB_DIR,
// where the attempt's disk limit counts it. An attempt whose file cannot be opened ends as [StartFailed], and one whose
// file cannot be written as [OutputFailed].
type OutputFiles struct {
	// Stdout and Stderr may each be empty, and may be the same.
	Stdout, Stderr string
	// Append keeps what the files hold. Otherwise they are emptied first.
	Append bool
}

func (s *Spec) validateOutputFiles() error {
	oneStream := s.MergeStderr || s.Terminal != nil
	if oneStream && s.OutputFiles.Stderr != "" {
		return errors.New("all its output is stdout, so a file for its stderr would stay empty")
	}
	for _, path := range []string{s.OutputFiles.Stdout, s.OutputFiles.Stderr} {
		switch {
		case path == "":
		case len(path) >= unix.PathMax || strings.ContainsRune(path, 0):
			return fmt.Errorf("the path %.40q is longer than the limit of 4,095 bytes, or contains a NUL byte", path)
		case s.Here == nil && !filepath.IsLocal(path):
			return fmt.Errorf("the output file %.100q must be a relative path within $JOB_DIR, unless the job has --here", path)
		}
	}
	return nil
}

// outputFiles returns the spec's for its shim.
func (s *Spec) outputFiles() control.OutputFiles {
	return control.OutputFiles{
		Stdout: s.OutputFiles.Stdout,
		Stderr: s.OutputFiles.Stderr,
		// After a restore, the files have the output from before the checkpoint.
		Append:      s.OutputFiles.Append || s.Restore != ID{},
		MemoryLimit: cmp.Or(s.Limits.MemoryBytes, s.Group.Totals.MemoryBytes),
	}
}
