package worker

import (
	"context"
	"fmt"

	"github.com/jobd/jobd/worker/internal/driver"
)

// Runtime is a way to run a job: [Process], or one from package container or remote. Only this module implements it.
type Runtime interface {
	Name() string
	// Capabilities are what it can do on a host that has all that it needs.
	Capabilities() Capabilities
	// Probe looks at what it needs of this host, and is cheap to repeat. Its error is an [*UnavailableError].
	Probe(context.Context) (Health, error)

	driver.Sealed
}

// Capabilities say what a runtime can do.
type Capabilities struct {
	Images      bool // it runs jobs from a [Spec.Image], and never from the host's files
	Checkpoint  bool // [Attempt.Checkpoint] and [Spec.Restore]
	Devices     bool // [Spec.Devices]
	GPUs        bool // [Spec.GPUs]
	Seccomp     bool // the job's system calls reach the host's kernel, through a filter
	JoinNetwork bool // a [Bridged] network
	Exec        bool // [Attempt.Exec]
	Tracing     bool // [Attempt.Trace], and [Usage.Network]
	// Remote is whether jobs run on another machine. They then have no terminal, mounts, allow-list or
	// [Usage], and of the limits only what it Enforces. JOB_DIR is sent there, and fetched at the end.
	Remote   bool
	Enforces Enforced
}

// Names lists those that are set, as a [CapabilityError] names them.
func (c Capabilities) Names() (names []string) {
	all := [...]string{"images", "checkpoint", "devices", "gpus", "seccomp", "join-network", "exec", "tracing", "remote"}
	for i, has := range [len(all)]bool{c.Images, c.Checkpoint, c.Devices, c.GPUs, c.Seccomp, c.JoinNetwork, c.Exec, c.Tracing, c.Remote} {
		if has {
			names = append(names, all[i])
		}
	}
	return names
}

// Health is how a runtime that works stands on this host.
type Health struct {
	Version string
	// Capabilities are the runtime's, less those that this host lacks a program for.
	Capabilities Capabilities
	// Warnings tell of those, and of known flaws.
	Warnings []string
}

// UnavailableError is the [ErrUnsupported] for a runtime that does not work on this host.
type UnavailableError struct {
	Runtime string
	Cause   error
}

func (e *UnavailableError) Error() string {
	return fmt.Sprintf("the runtime %s is not available: %v", e.Runtime, e.Cause)
}

func (e *UnavailableError) Unwrap() []error { return []error{ErrUnsupported, e.Cause} }

// CapabilityError is the [ErrUnsupported] for asking of a runtime what it cannot do.
type CapabilityError struct {
	Runtime    string
	Capability string // one of [Capabilities.Names]
}

func (e *CapabilityError) Error() string {
	return fmt.Sprintf("the runtime %s lacks the capability %q", e.Runtime, e.Capability)
}

func (e *CapabilityError) Unwrap() error { return ErrUnsupported }

// checkRuntime refuses a spec that asks for what its runtime cannot do.
func (s *Spec) checkRuntime() error {
	has := s.Runtime.Capabilities()
	lacking := Capabilities{
		Images:      s.Image != nil && !has.Images,
		Checkpoint:  s.Restore != ID{} && !has.Checkpoint,
		Devices:     !s.Devices.empty() && !has.Devices,
		GPUs:        !s.GPUs.empty() && !has.GPUs,
		Exec:        s.IdleTimeout > 0 && !has.Exec,
		JoinNetwork: s.Network == Bridged && !has.JoinNetwork,
	}.Names()
	switch {
	case len(lacking) > 0:
		return &CapabilityError{s.Runtime.Name(), lacking[0]}
	case has.Images && s.Image == nil:
		return fmt.Errorf("%w: the runtime %s needs an image", ErrInvalid, s.Runtime.Name())
	case has.Remote:
		return s.checkRemote(has.Enforces)
	case s.Image != nil && len(s.Image.Layers) == 0:
		return fmt.Errorf("%w: its image needs layers", ErrInvalid)
	}
	return nil
}
