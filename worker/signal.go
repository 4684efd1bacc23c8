package worker

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

const (
	// highestSignal is Linux's SIGRTMAX.
	highestSignal = 64
	// longestCommand is the length to which Linux cuts the name of a process.
	longestCommand = 15
)

// Signal is a signal, and which of an attempt's processes get it. By default that is the main one.
type Signal struct {
	Number syscall.Signal
	// All sends it to each process.
	All bool
	// ChildrenOf sends it to the children of each process with this command name. It needs the [Process] runtime.
	ChildrenOf string
}

// validate returns the first mistake in a signal for a job in a runtime.
func (s Signal) validate(runtime string) error {
	switch {
	case s.Number < 1 || s.Number > highestSignal:
		return fmt.Errorf("there is no signal %d", s.Number)
	case s.ChildrenOf == "":
		return nil
	case s.All:
		return errors.New("a signal goes either to all processes or to the children of some")
	case len(s.ChildrenOf) > longestCommand:
		return fmt.Errorf("the name of a process has at most %d bytes, so none is named %.40q", longestCommand, s.ChildrenOf)
	case runtime != Process().Name():
		return fmt.Errorf("in the runtime %s, a signal goes to the main process or to all", runtime)
	}
	return nil
}

func (s Signal) forShim() control.Signal {
	return control.Signal{Number: int(s.Number), All: s.All, ChildrenOf: s.ChildrenOf}
}

// Warning is a signal that tells an attempt of its timeout beforehand. Without a timeout it is never sent.
type Warning struct {
	Signal Signal
	// Before is how long before the timeout it is sent. If the whole timeout is no longer, it is sent halfway.
	Before time.Duration
}

func (s *Spec) validateWarning() error {
	if s.Warning == nil {
		return nil
	}
	if s.Warning.Before <= 0 {
		return errors.New("the warning must come some time before the timeout")
	}
	runtime := Process()
	if s.Runtime != nil {
		runtime = s.Runtime
	}
	return s.Warning.Signal.validate(runtime.Name())
}

// warning returns the spec's for its shim, or nil if none is to be sent.
func (s *Spec) warning() *control.Warning {
	if s.Warning == nil || s.Timeout == 0 {
		return nil
	}
	after := s.Timeout - s.Warning.Before
	if after <= 0 { // at its very start, a program has had no time to set up its handler
		after = s.Timeout / 2
	}
	return &control.Warning{Signal: s.Warning.Signal.forShim(), After: after}
}
