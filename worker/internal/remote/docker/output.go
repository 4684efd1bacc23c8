package docker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/jobd/jobd/worker/internal/remote"
)

// output copies a container's stdout and stderr. It reads them from the engine's log, and from a [tap].
type output struct {
	container *handle
	streams   [2]*stream
	tap       *tap // set before the container starts
}

// readLog copies one stream of the container's log, from where the last reading stopped.
func (o *output) readLog(ctx context.Context, one *stream, follow bool) error {
	log, err := o.container.api.ContainerLogs(ctx, o.container.id, client.ContainerLogsOptions{
		ShowStdout: !one.isStderr,
		ShowStderr: one.isStderr,
		Timestamps: true,
		Since:      one.resume(),
		Follow:     follow,
	})
	if err != nil {
		return err
	}
	defer log.Close()
	before := one.records
	_, err = stdcopy.StdCopy(&one.cursor, &one.cursor, flushing{log, one})
	if one.records > before {
		o.container.retrier.Reached()
	}
	return cmp.Or(one.flush(), err)
}

// follow copies the log while the job runs. The engine may end that early, so it vouches for nothing.
func (o *output) follow(running context.Context, one *stream) {
	for err := running.Err(); err == nil; err = remote.Sleep(running, pause) {
		_ = o.readLog(running, one, true) // the drain meets any error that lasts
	}
}

// drain copies the rest, once the job is over.
func (o *output) drain(ctx context.Context, one *stream) error {
	err := o.container.do(ctx, func() error { return o.readLog(ctx, one, false) })
	if err != nil {
		return fmt.Errorf("its output could not be read: %w", err)
	}
	if one.skip > 0 {
		return errShortLog
	}
	return nil
}

// checkOutput makes sure that no output is missing.
func (o *output) checkOutput(ctx context.Context, keptUp bool, state *container.State) error {
	<-o.tap.done
	err := cmp.Or(o.tap.sides[0].settle(), o.tap.sides[1].settle())
	if !keptUp && max(o.streams[0].offset, o.streams[1].offset) >= slack {
		return cmp.Or(o.container.do(ctx, func() error { return o.container.checkDrained(ctx, state) }), err)
	}
	return err
}
