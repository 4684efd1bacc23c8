package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jobd/jobd/server/provider"
)

// group is the [provider.InstanceGroup] whose machines the operator's commands manage.
type group struct {
	*config
	dir      string
	log      *slog.Logger
	shutDown atomic.Bool
	listed   atomic.Pointer[listing] // the latest
}

func (g *group) Init(_ context.Context, s provider.Settings) (_ provider.Info, err error) {
	g.dir = s.StateDir
	g.log = s.Logger
	g.listed.Store(&listing{})
	g.config, err = readConfig(s)
	return provider.Info{Name: "exec"}, err
}

func (g *group) Update(ctx context.Context) (provider.Group, error) {
	// A list tells nothing of a command whose end is noted after it began.
	if err := g.withLedger(nil); err != nil {
		return provider.Group{}, err
	}
	began := time.Now()
	listed, err := g.list(ctx)
	if err != nil {
		return provider.Group{}, err
	}
	var instances []provider.Instance
	err = g.withLedger(func(l *ledger) (err error) {
		instances, err = g.merge(l, listed, began)
		return err
	})
	slices.SortFunc(instances, func(a, b provider.Instance) int { return strings.Compare(a.ID, b.ID) })
	return provider.Group{Instances: instances}, err
}

// merge combines a listing with the ledger's records, and drops the records that the listing has caught up with.
func (g *group) merge(l *ledger, listed listing, began time.Time) (instances []provider.Instance, err error) {
	for name := range listed {
		if _, ok := l.records[name]; !ok {
			instances = append(instances, provider.Instance{ID: name, State: provider.Running})
		}
	}
	for name, r := range maps.Clone(l.records) {
		_, shown := listed[name]
		state, kept := r.judge(shown, began, g.lag)
		if kept == nil {
			err = l.forget(name)
		} else if *kept != r {
			err = l.save(name, *kept)
		}
		switch {
		case err != nil:
			return nil, err
		case state == provider.Failed:
			instances = append(instances, provider.Instance{ID: name, State: state, Message: kept.Failure})
		case state != 0:
			instances = append(instances, provider.Instance{ID: name, State: state})
		}
	}
	return instances, nil
}

func (g *group) Increase(ctx context.Context, n int) (accepted int, err error) {
	err = g.withLedger(func(l *ledger) error {
		for ; accepted < n; accepted++ {
			if err := ctx.Err(); err != nil {
				return err
			}
			name := g.newName()
			if err := l.save(name, record{Command: create}); err != nil {
				return errors.Join(err, l.forget(name))
			}
		}
		return nil
	})
	return accepted, err
}

func (g *group) Decrease(_ context.Context, ids []string) (accepted []string, err error) {
	err = g.withLedger(func(l *ledger) error {
		for _, id := range ids {
			if g.owns(id) { // no other is in the group, so it counts as gone
				if err := doom(l, id); err != nil {
					return err
				}
			}
			accepted = append(accepted, id)
		}
		return nil
	})
	return accepted, err
}

func doom(l *ledger, name string) error {
	r := l.records[name]
	switch {
	case r.Command == remove && r.Failure == "":
		return nil
	case r.Command == create && r.waiting():
		return l.forget(name)
	case r.Command == create && r.running(): // killing it would not stop what it has asked a cloud for
		r.Doomed = true
		return l.save(name, r)
	default:
		return l.save(name, record{Command: remove, Due: r.Due})
	}
}

// Shutdown leaves the running commands to their supervisors, and the waiting ones to the next process.
func (g *group) Shutdown(context.Context) error {
	g.shutDown.Store(true)
	l, err := openLedger(g.dir, g.owns) // waits for a launch that is half done
	if err == nil {
		l.close()
	}
	return err
}
