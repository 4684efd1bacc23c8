package docker

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/jobd/jobd/worker/internal/remote"
)

const (
	// An engine holds slack bytes of a stream for an attachment, and then stalls the job. If that ends meanwhile,
	// the engine waits for drainTime, and then drops the last of its output, from the log too.
	slack     = 1_000_000
	drainTime = 2 * time.Second
	// tapped is how much output is worth that risk.
	tapped = slack / 2
)

var (
	errEnough   = errors.New("enough")
	errShortLog = errors.New("the engine's log lacks some of its output, as when a disk is full")
)

// tap is an attachment to the output. It brings a line before its end, which the log does not, and the last
// byte, which an old engine's log may not. It never waits for Out, and leaves to the log what it cannot pass on.
type tap struct {
	toEnd  bool // whether to stay attached to the end, as an old engine needs
	pieces chan piece
	done   chan struct{}

	// The rest may be read once done is closed.
	broke bool
	ended bool // it saw the output's end
	sides [2]tapSide
}

// piece is some bytes of a stream, and their offset in it.
type piece struct {
	*stream
	at   int64
	data []byte
}

// tapSide is a tap's writer for one stream.
type tapSide struct {
	tap    *tap
	stream *stream
	count  int64  // of bytes, until the link broke
	last   []byte // the latest byte, if any has come since it last broke
}

func (side *tapSide) Write(data []byte) (int, error) {
	t := side.tap
	side.last = append(side.last[:0], data[max(0, len(data)-1):]...)
	if t.broke {
		return len(data), nil
	}
	select {
	case t.pieces <- piece{side.stream, side.count, bytes.Clone(data)}:
	default:
	}
	side.count += int64(len(data))
	if side.count > tapped && !t.toEnd {
		return 0, errEnough
	}
	return len(data), nil
}

func (h *handle) attach(ctx context.Context) (client.ContainerAttachResult, error) {
	return h.api.ContainerAttach(ctx, h.id, client.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
}

// openTap attaches to the output. It must come before the start, so that the tap's offsets are the log's.
func (o *output) openTap(ctx context.Context) error {
	t := &tap{
		toEnd:  versions.LessThan(o.container.api.ClientVersion(), "1.42"),
		pieces: make(chan piece, 128),
		done:   make(chan struct{}),
	}
	t.sides = [2]tapSide{{tap: t, stream: o.streams[0]}, {tap: t, stream: o.streams[1]}}
	o.tap = t
	var attached client.ContainerAttachResult
	if err := o.container.do(ctx, func() (err error) {
		attached, err = o.container.attach(ctx)
		return err
	}); err != nil {
		return err
	}
	go func() {
		for p := range t.pieces {
			_ = p.put(p.at, p.data) // the log's reader meets the same error
		}
	}()
	go func() {
		defer close(t.done)
		defer close(t.pieces)
		for {
			broke := t.read(attached)
			if !broke || !t.toEnd {
				return
			}
			var running bool
			attached, running = o.reattach(ctx)
			if !running {
				return
			}
		}
	}()
	return nil
}

// read reports whether the link broke.
func (t *tap) read(attached client.ContainerAttachResult) bool {
	defer attached.Close()
	_, err := stdcopy.StdCopy(&t.sides[0], &t.sides[1], attached.Reader)
	t.ended = err == nil
	if t.ended || errors.Is(err, errEnough) {
		return false
	}
	t.broke = true
	t.sides[0].last = nil
	t.sides[1].last = nil
	return true
}

// reattach attaches again after the link broke. It reports false once the job is over.
func (o *output) reattach(ctx context.Context) (client.ContainerAttachResult, bool) {
	for ; !o.container.retrier.Exhausted() && ctx.Err() == nil; _ = remote.Sleep(ctx, pause) {
		attached, err := o.container.attach(ctx)
		state, unknown := o.container.state(ctx)
		if err == nil && unknown == nil && state.Running {
			return attached, true
		}
		if err == nil {
			attached.Close()
		}
		gone := unknown != nil && !broken(unknown)
		exited := unknown == nil && state.Status == container.StateExited
		if gone || exited {
			break
		}
	}
	return client.ContainerAttachResult{}, false
}

// keptUp says, just after the job's end, whether the tap is known not to have stalled it.
func (t *tap) keptUp() bool {
	select {
	case <-t.done:
		return !t.broke
	case <-time.After(drainTime / 2):
		return false
	}
}

// settle writes the stream's last newline, if the log has dropped that.
func (side *tapSide) settle() error {
	one := side.stream
	known := side.tap.ended && len(side.last) > 0
	if one.unsure && (side.count > one.offset || (known && side.last[0] == '\n')) {
		one.add([]byte("\n"))
	} else if one.unsure && !known && side.tap.toEnd {
		return errors.New("the link broke near its end, and an engine before 23.0 cannot tell whether its last, long line had a newline")
	}
	if side.count > one.offset {
		return errShortLog
	}
	return one.flush()
}

// checkDrained judges whether the engine dropped output, by how long after the job's end it was done with it.
func (h *handle) checkDrained(ctx context.Context, state *container.State) error {
	past, err := h.history(ctx)
	finished, _ := time.Parse(time.RFC3339Nano, state.FinishedAt)
	done := h.find(past, events.ActionDie)
	if err == nil && (done == nil || time.Unix(0, done.TimeNano).Sub(finished) >= drainTime) {
		return errors.New("the link was stalled when it ended, so the engine may have dropped the last of its output")
	}
	return err
}
