package worker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Enforced is what a remote runtime can hold a job to. For the others, [Host] says that.
type Enforced struct {
	CPULimit, MemoryLimit, PidsLimit bool
	// Isolation is a network and a /tmp of the job's own. Without it both are [Shared].
	Isolation bool
}

// UnenforcedError is the [ErrUnsupported] for asking a remote runtime for what it cannot hold a job to, or give it.
type UnenforcedError struct {
	Runtime string
	Demand  string // such as "a CPU limit"
}

func (e *UnenforcedError) Error() string {
	return fmt.Sprintf("the runtime %s cannot give a job %s", e.Runtime, e.Demand)
}

func (e *UnenforcedError) Unwrap() error { return ErrUnsupported }

func (s *Spec) checkRemote(has Enforced) error {
	for _, feature := range []struct {
		demand string
		lacks  bool
	}{
		{"a CPU limit", s.Limits.CPUs > 0 && !has.CPULimit},
		{"a memory limit", s.Limits.MemoryBytes > 0 && !has.MemoryLimit},
		{"a pids limit", s.Limits.Pids > 0 && !has.PidsLimit},
		{"an I/O limit", s.Limits.IOBytesPerSecond > 0},
		{"limits that it shares with others", s.Group.Totals != Totals{}},
		{"a private network", s.Network == Private && !has.Isolation},
		{"a private /tmp", s.Tmp == Private && !has.Isolation},
		{"the host's /tmp", s.Tmp == Shared && has.Isolation},
		{"an allow-list", s.Allow != nil && s.Image == nil},
		{"mounts", len(s.Mounts) > 0},
		{"a terminal", s.Terminal != nil},
		{"an image from this host's files", s.Image != nil && s.Image.Name == ""},
	} {
		if feature.lacks {
			return &UnenforcedError{s.Runtime.Name(), feature.demand}
		}
	}
	return nil
}

func (w *Worker) findRemote(runtime Runtime) (string, error) {
	const name = "jobd-remote"
	found, err := exec.LookPath(filepath.Join(filepath.Dir(w.shim), name))
	if err != nil {
		found, err = exec.LookPath(name)
	}
	if err != nil {
		return "", &UnavailableError{runtime.Name(), errors.New(name + " must be installed beside jobd-shim or on PATH")}
	}
	return found, nil
}

// planRemote leaves to the runtime only how its machine is reached.
func (a *Attempt) planRemote(plan *driver.Plan, spec *Spec) error {
	job := control.RemoteJob{
		Version: control.Version,
		Name:    plan.Name,
		Program: spec.Program,
		Args:    spec.Args,
		WorkDir: spec.WorkDir,
		Env: map[string]string{
			"JOB_ID":                 a.id.Job,
			"JOB_ATTEMPT":            strconv.Itoa(a.id.Attempt),
			sandbox.PythonUnbuffered: "1",
		},
		Linger:      plan.Job.Linger,
		Shim:        a.worker.shim,
		Dir:         a.Dir(),
		Inputs:      spec.Inputs,
		Owner:       plan.Job.Account,
		Stdin:       spec.Stdin,
		MergeStderr: spec.MergeStderr,
		Network:     [...]string{Private: "none", Shared: "host", Bridged: "bridge"}[cmp.Or(spec.Network, Private)],
		CPUs:        spec.Limits.CPUs,
		MemoryBytes: spec.Limits.MemoryBytes,
		Pids:        spec.Limits.Pids,
	}
	if image := spec.Image; image != nil {
		job.Image = image.Name
		job.Pull = image.Pull
		job.NoEntrypoint = image.NoEntrypoint
	}
	maps.Copy(job.Env, spec.Env)
	for name, value := range spec.Vars {
		job.Env["JOB_"+name] = value
	}
	program, err := a.worker.findRemote(spec.Runtime)
	plan.Launch.Remote = &control.Remote{Program: program, Job: job}
	return err
}
