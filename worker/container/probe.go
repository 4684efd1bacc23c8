package container

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/internal/driver"
)

const probeTimeout = 10 * time.Second

// flavour is what differs between the runtimes.
type flavour struct {
	name, program string
	capabilities  worker.Capabilities
	// identify asks the program for its version. Its answer is kept until the file changes.
	identify func(asker) (version string, _ error)
	// examine adds what depends on the rest of the host.
	examine func(*worker.Health) error
	adjust  func(*driver.Plan, *draft) dialect
}

// runtime is a [worker.Runtime] for an OCI runtime's program.
type runtime struct {
	driver.Sealed
	flavour

	mu      sync.Mutex // guards the rest
	file    os.FileInfo
	version string
}

func newRuntime(f flavour) worker.Runtime {
	r := &runtime{flavour: f}
	r.Sealed = driver.Seal(func(plan *driver.Plan) error {
		program, err := r.find()
		if err != nil {
			return &worker.UnavailableError{Runtime: r.name, Cause: err}
		}
		if err := prepare(plan, program, r.adjust); err != nil {
			return fmt.Errorf("%w %w", worker.ErrUnsupported, err)
		}
		return nil
	})
	return r
}

func (r *runtime) Name() string                      { return r.name }
func (r *runtime) Capabilities() worker.Capabilities { return r.capabilities }

func (r *runtime) Probe(ctx context.Context) (health worker.Health, err error) {
	health.Capabilities = r.capabilities
	health.Version, err = r.findVersion(ctx)
	if err == nil {
		err = r.examine(&health)
	}
	if err != nil {
		return worker.Health{}, &worker.UnavailableError{Runtime: r.name, Cause: err}
	}
	return health, nil
}

func (r *runtime) find() (string, error) {
	path, err := exec.LookPath(r.program)
	failure, ok := errors.AsType[*exec.Error](err)
	if ok {
		return "", fmt.Errorf("%s is not installed: %w", r.program, failure.Err)
	}
	if os.Geteuid() != 0 {
		return "", errors.New("it needs root")
	}
	return filepath.Abs(path)
}

// findVersion asks the program for its version, unless the same file has answered before.
func (r *runtime) findVersion(ctx context.Context) (string, error) {
	path, err := r.find()
	if err != nil {
		return "", err
	}
	file, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file != nil && os.SameFile(file, r.file) && file.ModTime().Equal(r.file.ModTime()) {
		return r.version, nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	version, err := r.identify(func(args ...string) (string, error) {
		command := exec.CommandContext(ctx, path, args...)
		command.WaitDelay = time.Second
		output, err := command.CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("%s %s: %w: %.200q", path, args[0], err, bytes.TrimSpace(output))
		}
		return string(output), nil
	})
	if err == nil {
		r.file = file
		r.version = version
	}
	return version, err
}

// asker runs a runtime's program, and returns what it wrote.
type asker func(args ...string) (string, error)

// version returns VERSION from an answer that begins "NAME version VERSION".
func (ask asker) version(name string) (version string, _ error) {
	answer, err := ask("--version")
	if err != nil {
		return "", err
	}
	if _, err := fmt.Sscanf(answer, name+" version %s", &version); err != nil {
		return "", fmt.Errorf("the program is no %s, since it tells its version as %.60q", name, answer)
	}
	return version, nil
}
