// Package providertest checks a provider plugin against what jobd expects of it.
package providertest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/jobd/jobd/server/provider"
)

// Options tell [Run] about a group.
type Options struct {
	// Pool and Config are as in [provider.Settings]. The pool is "conformance" by default.
	Pool   string
	Config json.RawMessage
	// Timeout bounds each step, such as the wait for instances to run. It is 5 minutes by default.
	Timeout time.Duration
	// Poll is the time between two calls of Update. It is a second by default.
	Poll time.Duration
}

// Run takes a group through its life, and fails t at the first thing that is wrong. It creates and deletes real
// instances: five in all, and up to three at a time. The group must be empty, and is left so, even after a failure.
// Nothing connects to an instance.
//
// Each call of open returns a new value for the same group, like jobd's after a restart. For a built program
// that is [provider.Plugin], which Run also kills while it has instances on their way.
func Run(t testing.TB, open func() provider.InstanceGroup, options Options) {
	t.Helper()
	if err := run(t.Context(), open, options, t.TempDir()); err != nil {
		t.Fatal(err)
	}
}

// run takes a provider through each step of the suite, and deletes its instances even if a step has failed.
func run(ctx context.Context, open func() provider.InstanceGroup, options Options, stateDir string) (err error) {
	k := &kit{open: open, poll: cmp.Or(options.Poll, time.Second), seen: map[string]bool{}}
	k.settings = provider.Settings{
		Pool:     cmp.Or(options.Pool, "conformance"),
		Config:   options.Config,
		StateDir: stateDir,
		Logger:   slog.New(slog.NewJSONHandler(&k.said, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	step := func(name string, f func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(options.Timeout, 5*time.Minute))
		defer cancel()
		if err := f(ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
	for _, s := range []struct {
		name string
		f    func(context.Context) error
	}{
		{"a misspelt key", k.refuseUnknownKey},
		{"the start", k.begin},
		{"growing", k.grow},
		{"adoption after a crash", k.adopt},
		{"connecting", k.connect},
		{"deleting one", k.deleteOne},
		{"deleting one that is new", k.deleteEarly},
		{"replacing it", k.replace},
		{"adoption after Shutdown", k.restart},
	} {
		err = step(s.name, s.f)
		if err != nil {
			break
		}
	}
	last := step("deleting all", k.end)
	if err == nil {
		err = last
	} else if last != nil {
		err = fmt.Errorf("%w\ninstances may be left: %w", err, last)
	}
	return cmp.Or(err, step("credentials", k.keepSecrets))
}
