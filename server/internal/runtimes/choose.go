package runtimes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jobd/jobd/worker"
)

// Choice is the runtime that a job gets.
type Choice struct {
	worker.Runtime
	// Fallback says why that is not the one that it asked for, if so.
	Fallback string
	// Others lists, for [Monitor.Consider], the fallbacks that could run it.
	Others []string
}

// Capabilities returns what a runtime can do on a host that has all that it needs, and whether there is one of that name.
func (m *Monitor) Capabilities(name string) (_ worker.Capabilities, exists bool) {
	if r := m.find(name); r != nil {
		return r.Capabilities(), true
	}
	return worker.Capabilities{}, false
}

// Choose returns the named runtime or, if that is not working, the first of fallback that works and
// has what a job needs. Its error is a [*worker.UnavailableError] or a [*worker.CapabilityError].
func (m *Monitor) Choose(name string, fallback []string, needs worker.Capabilities) (Choice, error) {
	r := m.find(name)
	if r == nil {
		return Choice{}, &worker.UnavailableError{Runtime: name, Cause: errors.New("this server has none of that name")}
	}
	if err := lacks(r, r.Capabilities(), needs); err != nil {
		return Choice{}, err
	}
	choice, err := m.choose(r, fallback, needs)
	if err != nil { // what was lacking may have been installed since
		m.probe(context.Background(), r, time.Now())
		return m.choose(r, fallback, needs)
	}
	return choice, nil
}

// Consider is Choose for a job that may run on any host, and so probes nothing.
func (m *Monitor) Consider(name string, fallback []string, needs worker.Capabilities) (Choice, error) {
	r := m.find(name)
	choice := Choice{Runtime: r.Runtime}
	for _, name := range fallback {
		if other := m.find(name); lacks(other, other.Capabilities(), needs) == nil {
			choice.Others = append(choice.Others, name)
		}
	}
	return choice, lacks(r, r.Capabilities(), needs)
}

// choose returns a runtime if that works, and otherwise the first of its fallbacks that works and has what the job needs.
func (m *Monitor) choose(r *runtime, fallback []string, needs worker.Capabilities) (Choice, error) {
	own := m.known(r)
	if own.err == nil {
		if err := lacks(r, own.Capabilities, needs); err != nil {
			return Choice{}, fmt.Errorf("%w on this host; jobc info says why", err)
		}
		return Choice{Runtime: r.Runtime}, nil
	}
	for _, name := range fallback {
		other := m.find(name)
		found := m.known(other)
		if found.err == nil && lacks(other, found.Capabilities, needs) == nil {
			return Choice{Runtime: other.Runtime, Fallback: toValidUTF8(fmt.Sprintf("%.250s", own.err))}, nil // it is to fit a [worker.Spec.Note]
		}
	}
	return Choice{}, own.err
}

// lacks returns the error for the first capability that a job needs and a runtime does not have.
func lacks(r *runtime, has, needs worker.Capabilities) error {
	for _, name := range needs.Names() {
		if !slices.Contains(has.Names(), name) {
			return &worker.CapabilityError{Runtime: r.Name(), Capability: name}
		}
	}
	return nil
}

// Cause leaves the runtime's name out of a probe's error.
func Cause(err error) error {
	if unavailable, ok := errors.AsType[*worker.UnavailableError](err); ok {
		return unavailable.Cause
	}
	return err
}
