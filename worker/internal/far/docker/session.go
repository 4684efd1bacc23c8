// Package docker runs a job as a container of a Docker Engine.
//
// The container outlives any connection, and the engine keeps its output in a log, which is read from where
// it was left. Only its input cannot be resumed, so a link that breaks under that loses the job.
package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/far"
)

type session struct {
	far.Job
	*link
	target  Target
	windows bool
	program string

	name      string // the container's; empty until it may exist
	id        string
	startedAt string
	streams   [2]*stream
	tap       *tap
	killed    atomic.Bool
	lingers   bool // the job runs beneath a copy of jobd-shim

	// end ends the tasks. They are not waited for, since Out may block them, and end with the process.
	end context.CancelFunc
}

// Open is a [far.Opener] for a target that is a [Target].
func Open(job far.Job) (_ far.Session, err error) {
	s := &session{Job: job, streams: [2]*stream{{to: job.Out}, {to: job.Err, isStderr: true}}}
	err = json.Unmarshal(job.Target, &s.target)
	if err != nil {
		return nil, err
	}
	s.link, err = newLink(s.target, job.LostAfter, false)
	if err != nil {
		return nil, err
	}
	var lasting context.Context
	lasting, s.end = context.WithCancel(context.Background())
	go s.keepAlive(lasting)
	return s, nil
}

func (s *session) Prepare(ctx context.Context) error {
	info, err := s.identify(ctx, s.target.Want)
	if err != nil {
		return fmt.Errorf("%s: %w", s.address, err)
	}
	s.windows = far.GoName(info.OSType) == "windows"
	s.lingers = canRunShim(info)
	host := s.hostConfig(info)
	if err := s.checkEngine(ctx, info, host.NetworkMode); err != nil {
		return err
	}
	found, err := s.findImage(ctx)
	if err != nil {
		return err
	}
	config, err := s.config(found, info)
	if err != nil {
		return err
	}
	s.program = config.Entrypoint[0]
	if s.lingers {
		config.Entrypoint = s.lingerCommand(config.Entrypoint)
	}
	if err := s.create(ctx, config, host); err != nil {
		return fmt.Errorf("its container could not be made: %w", err)
	}
	if err := s.send(ctx); err != nil {
		return fmt.Errorf("its files could not be sent to the engine: %w", err)
	}
	if s.windows {
		return nil
	}
	return s.checkProgram(ctx, config)
}

var errGone = errors.New("its container was removed by someone else")

func (s *session) state(ctx context.Context) (*container.State, error) {
	found, err := s.api.ContainerInspect(ctx, s.id, client.ContainerInspectOptions{})
	state := found.Container.State
	if errdefs.IsNotFound(err) || err == nil && (state == nil || state.Dead || state.Status == container.StateRemoving) {
		return nil, errGone
	}
	return state, err
}

// Start looks before each try, since the engine would run a container that has ended again.
func (s *session) Start(ctx context.Context) error {
	if err := s.openTap(ctx); err != nil {
		return s.startFailure(err)
	}
	var refusal error
	return s.do(ctx, func() error {
		state, err := s.state(ctx)
		if err == nil && state.Status == container.StateCreated && refusal == nil {
			_, err = s.api.ContainerStart(ctx, s.id, client.ContainerStartOptions{})
			if broken(err) {
				return err
			}
			refusal = err
			state, err = s.state(ctx)
		}
		if err != nil {
			return err
		}
		s.startedAt = state.StartedAt
		if state.Status == container.StateCreated && refusal != nil {
			return s.startFailure(refusal)
		}
		return refusal
	})
}

func (s *session) Signal(ctx context.Context, kill bool) error {
	if kill {
		s.killed.Store(true)
		return s.signal(ctx, "KILL")
	}
	err := s.signal(ctx, "TERM")
	if err != nil || s.windows {
		return err
	}
	return s.signal(ctx, "CONT")
}

func (s *session) signal(ctx context.Context, name string) error {
	return s.do(ctx, func() error {
		_, refusal := s.api.ContainerKill(ctx, s.id, client.ContainerKillOptions{Signal: name})
		if refusal == nil || broken(refusal) {
			return refusal
		}
		state, err := s.state(ctx)
		if err != nil || !state.Running {
			return err
		}
		return refusal
	})
}

func (s *session) Intact(ctx context.Context) bool {
	err := s.do(ctx, func() error {
		_, err := s.state(ctx)
		return err
	})
	return err == nil
}

func (s *session) Close() {
	defer s.close()
	defer s.end()
	if s.name == "" {
		return
	}
	s.cut() // an attachment that is not read would hold the container
	limit := s.LostAfter
	if s.patience.Exhausted() {
		limit = s.silence
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	_ = s.do(ctx, func() error {
		_, err := s.api.ContainerRemove(ctx, s.name, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
		return err
	})
}
