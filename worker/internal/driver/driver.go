// Package driver is the inside of worker.Runtime. Being internal, it lets this module's packages
// add runtimes, and nobody else.
package driver

import (
	"syscall"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// Driver is the part of a runtime that runs in the worker. Its counterpart in the shim starts the job.
type Driver interface {
	Name() string
	// Prepare completes the plan for an attempt.
	Prepare(*Plan) error
}

// Plan is how an attempt will be launched.
type Plan struct {
	// What the job asked for, and what this host offers it. WorkDir may be empty, and Env lacks
	// the variables that depend on where the job finds its directory.
	Job  sandbox.Config
	Home string // of the job's account, if it has one

	Shim   syscall.SysProcAttr // how the shim is started
	Launch control.Launch      // what it is told
}

// Sealed can only be made by Seal.
type Sealed interface {
	Name() string
	driver() Driver
}

type sealed struct{ Driver }

func (s sealed) driver() Driver { return s.Driver }

// Seal hides a driver from the users of package worker.
func Seal(d Driver) Sealed { return sealed{d} }

// Open returns the driver inside s.
func Open(s Sealed) Driver { return s.driver() }
