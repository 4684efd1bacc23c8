package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
)

var errNeedsRoot = errors.New("it needs root")

// FeatureError is the [ErrUnsupported] for asking for a feature that this host lacks.
type FeatureError struct {
	Feature string // such as "a memory limit"
	Cause   error
}

func (e *FeatureError) Error() string {
	return fmt.Sprintf("%v %s: %v", ErrUnsupported, e.Feature, e.Cause)
}

func (e *FeatureError) Unwrap() []error { return []error{ErrUnsupported, e.Cause} }

// Check returns the [ErrInvalid], [ErrNotAllowed] or [ErrUnsupported] that [Worker.Start] would refuse spec with.
func (w *Worker) Check(spec Spec) error {
	_, err := w.check(&spec)
	return err
}

// check fills in a spec's runtime, and returns the account that the job will run as.
func (w *Worker) check(spec *Spec) (account, error) {
	if spec.Runtime == nil {
		spec.Runtime = Process()
	}
	if spec.Here != nil {
		spec.Network = cmp.Or(spec.Network, Shared)
		spec.Tmp = cmp.Or(spec.Tmp, Shared)
	}
	if err := spec.Check(); err != nil {
		return account{}, err
	}
	var err error
	if spec.Runtime.Capabilities().Remote {
		_, err = findRemoteProgram(w.shims.program, spec.Runtime)
	} else {
		err = w.checkLocal(spec)
	}
	if err != nil {
		return account{}, err
	}
	found, err := findAccount(cmp.Or(spec.RunAs, w.host.RunAs), spec.Here)
	if err != nil {
		return account{}, err
	}
	if err := w.checkHere(spec, found); err != nil {
		return account{}, err
	}
	if spec.PrivateUID == 0 {
		return found, nil
	}
	return found.withPrivateUID(spec.PrivateUID)
}

// checkLocal refuses a spec that asks for more than this host and its runtime have.
func (w *Worker) checkLocal(spec *Spec) error {
	if spec.Allow != nil && spec.Image == nil && os.Geteuid() != 0 {
		return fmt.Errorf("%w an allow-list without root", ErrUnsupported)
	}
	health, err := spec.Runtime.Probe(context.Background())
	if err != nil {
		return err
	}
	if spec.Restore != (ID{}) && !health.Capabilities.Checkpoint {
		return &CapabilityError{Runtime: spec.Runtime.Name(), Capability: "checkpoint"}
	}

	var noRoot, noCgroups, noBridge error
	if os.Geteuid() != 0 {
		noRoot = errNeedsRoot
	} else {
		noCgroups = w.cgroupsProblem()
	}
	if spec.Network == Bridged {
		noBridge = w.bridge.check()
	}
	totals := spec.Group.Totals
	features := []struct {
		name    string
		wanted  bool
		missing error
	}{
		{"a CPU limit", spec.Limits.CPUs > 0 || totals.CPUs > 0, w.host.CPULimit},
		{"a memory limit", spec.Limits.MemoryBytes > 0 || totals.MemoryBytes > 0, w.host.MemoryLimit},
		{"an I/O limit", spec.Limits.IOBytesPerSecond > 0, w.host.IOLimit},
		{"a pids limit", spec.Limits.Pids > 0 || totals.Pids > 0, w.host.PidsLimit},
		{"a limit on CPU time", spec.CPUTime > 0, w.cgroupsProblem()},
		{"a view of only the system's files", spec.SystemFiles, w.host.Isolation},
		{"a live sandbox", spec.IdleTimeout > 0, w.host.Isolation},
		{"a private network", spec.Network == Private, w.host.Isolation},
		{"read-only inputs", len(spec.Inputs) > 0 && spec.Here == nil, w.host.Isolation},
		{"a bridged network", spec.Network == Bridged, noBridge},
		{"a container", spec.Image != nil, noCgroups},
		{"a container's user namespace", spec.Image != nil, w.host.UserNamespaces},
		{"devices", !spec.Devices.empty() || !spec.GPUs.empty(), noRoot},
		{"mounts", len(spec.Mounts) > 0, w.host.Isolation},
		{"a private /tmp", spec.Tmp == Private, w.host.Isolation},
	}
	for _, feature := range features {
		if feature.wanted && feature.missing != nil {
			return &FeatureError{Feature: feature.name, Cause: feature.missing}
		}
	}
	return nil
}

// cgroupsProblem says why jobs get no cgroup, or is nil if they do.
func (w *Worker) cgroupsProblem() error {
	if w.cgroups == nil {
		return w.host.PidsLimit
	}
	return nil
}
