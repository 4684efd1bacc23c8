// Package driver is the inside of worker.Runtime. Being internal, it lets this module's packages
// add runtimes, and nobody else.
package driver

import (
	"syscall"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Prepare is the part of a runtime that runs in the worker: it completes the plan for an attempt.
// Its counterpart in the shim starts the job.
type Prepare func(*Plan) error

// Plan is how an attempt will be launched.
type Plan struct {
	// What the job asked for, and what this host offers it. WorkDir may be empty, and Env lacks
	// the variables that depend on where the job finds its directory.
	Job     sandbox.Config
	Home    string // of the job's account, if it has one
	Name    string // the attempt's
	Dir     string // the attempt's own
	Layers  []string
	Hooks   []Hook
	GPUs    bool
	Restore bool
	// CPUs and MemoryBytes are the job's limits, for a runtime that has to show them.
	CPUs        float64
	MemoryBytes int64
	// ShowsLimits is false only for a restore of a container that was made without the mounts for that.
	ShowsLimits bool

	Pids       int64               // the limit that its cgroup begins with, at first the job's
	RuntimeDir string              // a directory outside Dir that the runtime makes, and that the worker removes
	Shim       syscall.SysProcAttr // how the shim is started
	Launch     control.Launch      // what it is told
}

// Hook is a worker.Hook.
type Hook struct {
	Stage          string
	Path           string
	Args, Env      []string
	TimeoutSeconds int
}

// Sealed can only be made by Seal.
type Sealed interface{ open() Prepare }

func (p Prepare) open() Prepare { return p }

// Seal hides a runtime's inside from the users of package worker.
func Seal(p Prepare) Sealed { return p }

// Open returns what is inside s.
func Open(s Sealed) Prepare { return s.open() }
