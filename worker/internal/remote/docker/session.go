// Package docker runs a job as a container of a Docker Engine.
//
// The container outlives any connection, and the engine keeps its output in a log, which is read from where
// it was left. Only its input cannot be resumed, so a link that breaks under that loses the job.
package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/moby/moby/api/types/container"

	"github.com/jobd/jobd/worker/internal/remote"
	"github.com/jobd/jobd/worker/internal/target"
)

// session takes one job's container through its life.
type session struct {
	engine    target.Engine
	spec      *spec
	container *handle
	output    *output
	killed    atomic.Bool

	// stopKeepAlive ends the goroutine that watches the link. The goroutines that copy output are not waited for,
	// since a stalled reader may block them, and end with the process.
	stopKeepAlive context.CancelFunc
}

// open returns a job's session, whose link is kept alive until it is closed.
func open(job remote.Job) (remote.Session, error) {
	s := &session{spec: &spec{Job: job}}
	if err := json.Unmarshal(job.Target, &s.engine); err != nil {
		return nil, err
	}
	l, err := newLink(s.engine, job.LostAfter, false)
	if err != nil {
		return nil, err
	}
	s.container = &handle{link: l, spec: s.spec}
	s.output = &output{container: s.container, streams: [2]*stream{{to: job.Out}, {to: job.Err, isStderr: true}}}

	ctx, cancel := context.WithCancel(context.Background())
	s.stopKeepAlive = cancel
	go l.keepAlive(ctx)
	return s, nil
}

func (s *session) Prepare(ctx context.Context) error {
	config, host, err := s.plan(ctx)
	if err != nil {
		return err
	}
	if err := s.container.create(ctx, config, host); err != nil {
		return fmt.Errorf("its container could not be made: %w", err)
	}
	if err := s.container.send(ctx); err != nil {
		return fmt.Errorf("its files could not be sent to the engine: %w", err)
	}
	if s.spec.windows {
		return nil
	}
	return s.container.checkProgram(ctx, config)
}

// plan checks the engine, gets the image, and describes the container.
func (s *session) plan(ctx context.Context) (*container.Config, *container.HostConfig, error) {
	l := s.container.link
	info, err := l.identify(ctx, s.engine.Want)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", l.address, err)
	}
	s.spec.windows = target.GoName(info.OSType) == "windows"
	s.spec.lingers = canRunShim(info)
	host := s.spec.hostConfig(info)
	if err := s.spec.checkLimits(info); err != nil {
		return nil, nil, err
	}
	if err := l.checkNetwork(ctx, host.NetworkMode); err != nil {
		return nil, nil, err
	}

	image, err := l.findImage(ctx, s.spec.Job, s.engine.Logins)
	if err != nil {
		return nil, nil, err
	}
	config, err := s.spec.config(image, info)
	if err != nil {
		return nil, nil, err
	}
	s.spec.program = config.Entrypoint[0]
	if s.spec.lingers {
		config.Entrypoint = s.spec.lingerCommand(config.Entrypoint)
	}
	return config, host, nil
}

func (s *session) Start(ctx context.Context) error {
	if err := s.output.openTap(ctx); err != nil {
		return s.spec.startFailure(err)
	}
	return s.container.start(ctx)
}

func (s *session) Signal(ctx context.Context, kill bool) error {
	if kill {
		s.killed.Store(true)
		return s.container.signal(ctx, "KILL")
	}
	err := s.container.signal(ctx, "TERM")
	if err != nil || s.spec.windows {
		return err
	}
	return s.container.signal(ctx, "CONT") // a stopped process cannot act on SIGTERM
}

func (s *session) Fetch(ctx context.Context, sink *remote.Sink) error {
	return s.container.fetch(ctx, sink)
}

func (s *session) Intact(ctx context.Context) bool {
	_, err := s.container.running(ctx)
	return err == nil
}

func (s *session) Close() {
	s.container.remove()
	s.stopKeepAlive()
	s.container.close()
}
