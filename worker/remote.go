package worker

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/driver"
	"github.com/jobd/jobd/worker/internal/sandbox"
	"github.com/jobd/jobd/worker/internal/target"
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

// checkRemote refuses a spec that asks for what its remote runtime cannot enforce.
func (s *Spec) checkRemote(has Enforced) error {
	for _, feature := range []struct {
		demand string
		lacks  bool
	}{
		{"a CPU limit", s.Limits.CPUs > 0 && !has.CPULimit},
		{"a memory limit", s.Limits.MemoryBytes > 0 && !has.MemoryLimit},
		{"a pids limit", s.Limits.Pids > 0 && !has.PidsLimit},
		{"a limit on CPU time", s.CPUTime > 0},
		{"a view of only the system's files", s.SystemFiles && s.Image == nil},
		{"an I/O limit", s.Limits.IOBytesPerSecond > 0},
		{"a disk limit", s.Limits.DiskBytes > 0},
		{"limits that it shares with others", s.Group.Totals != Totals{}},
		{"a private network", s.Network == Private && !has.Isolation},
		{"a private /tmp", s.Tmp == Private && !has.Isolation},
		{"the host's /tmp", s.Tmp == Shared && has.Isolation},
		{"an allow-list", s.Allow != nil && s.Image == nil},
		{"one of its image's users (--user)", s.User != ""},
		{"mounts", len(s.Mounts) > 0},
		{"secrets", !s.Secrets.empty()},
		{"a terminal", s.Terminal != nil},
		{"a file for its output", s.OutputFiles.Stdout != "" || s.OutputFiles.Stderr != ""},
		{"a warning of its timeout", s.Warning != nil},
		{"an image from this host's files", s.Image != nil && s.Image.Name == ""},
	} {
		if feature.lacks {
			return &UnenforcedError{s.Runtime.Name(), feature.demand}
		}
	}
	return nil
}

// findRemoteProgram returns the path of jobd-remote, given that of jobd-shim.
func findRemoteProgram(shim string, runtime Runtime) (string, error) {
	path, err := target.FindProgram(shim)
	if err != nil {
		return "", &UnavailableError{Runtime: runtime.Name(), Cause: err}
	}
	return path, nil
}

// remoteNetworks has jobd-remote's name for each kind of network.
var remoteNetworks = map[Sharing]string{Private: "none", Shared: "host", Bridged: "bridge"}

// planRemote describes the job to jobd-remote. The runtime then adds how its machine is reached.
func (l *launcher) planRemote(plan *driver.Plan) (*control.Remote, error) {
	spec := &l.spec
	shim := l.worker.shims.program
	program, err := findRemoteProgram(shim, spec.Runtime)
	if err != nil {
		return nil, err
	}
	job := control.RemoteJob{
		Version: control.Version,
		Name:    plan.Name,
		Program: spec.Program,
		Args:    spec.Args,
		WorkDir: spec.WorkDir,
		Env: map[string]string{
			"JOB_ID":                 l.id.Job,
			"JOB_ATTEMPT":            strconv.Itoa(l.id.Attempt),
			sandbox.PythonUnbuffered: "1",
		},
		Linger:      plan.Job.Linger,
		Shim:        shim,
		Dir:         plan.Job.Dir,
		Inputs:      spec.Inputs,
		Owner:       plan.Job.Account,
		Stdin:       spec.Stdin,
		MergeStderr: spec.MergeStderr,
		Network:     remoteNetworks[cmp.Or(spec.Network, Private)],
		CPUs:        spec.Limits.CPUs,
		MemoryBytes: spec.Limits.MemoryBytes,
		Pids:        spec.Limits.Pids,
	}
	if image := spec.Image; image != nil {
		job.Image = image.Name
		job.Pull = image.Pull
		job.Anonymous = image.Anonymous
		job.NoEntrypoint = image.NoEntrypoint
	}
	spec.copyVariables(job.Env)
	return &control.Remote{Program: program, Job: job}, nil
}
