package overwinrm

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

// A poll waits there for output or the job's end. Input and a stop wait behind it, so it is brief,
// and briefer while anything moves.
const (
	firstPause = 4 * time.Millisecond
	lastPause  = 250 * time.Millisecond
)

// outlet writes one stream in the background, so that a stalled reader does not keep the session from stopping or
// following the job.
type outlet struct {
	to      io.Writer
	written chan error // nil unless a write is under way
}

func (o *outlet) write(data string) {
	if data != "" {
		written := make(chan error, 1)
		o.written = written
		go func() {
			_, err := io.WriteString(o.to, data)
			written <- err
		}()
	}
}

func (o *outlet) idle() bool { return o.written == nil }

func (o *outlet) await(limit time.Duration) (err error) {
	if !o.idle() {
		select {
		case err = <-o.written:
			o.written = nil
		case <-time.After(limit):
		}
	}
	return err
}

// pollReply is what the agent says at a poll.
type pollReply struct {
	code    string // once the job has ended
	drained bool   // all its output is handed over
	input   string // ready, busy or deaf
	output  [2]string
}

// poll asks the remote script for more output and for the job's status, and passes the output on.
func (s *session) poll(ctx context.Context, pause time.Duration, outlets *[2]outlet) (pollReply, error) {
	for i := range outlets {
		if err := outlets[i].await(pause); err != nil {
			return pollReply{}, err
		}
	}
	reply, err := s.call(ctx, 5, "poll", pause.Milliseconds(), piece, outlets[0].idle(), outlets[1].idle())
	if err != nil {
		return pollReply{}, err
	}
	n := pollReply{code: reply[0], drained: reply[1] == "True", input: reply[2], output: [2]string(reply[3:])}
	for i := range outlets {
		outlets[i].write(n.output[i])
	}
	return n, nil
}

func (s *session) Wait(ctx context.Context, ended func()) (control.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outlets := [2]outlet{{to: s.Out}, {to: s.Err}}
	input := s.readInput(ctx)
	pause := firstPause
	for {
		if s.stop.Swap(false) {
			if _, err := s.call(ctx, 0, "stop"); err != nil {
				return control.Exit{}, fmt.Errorf("it could not be killed: %w", err)
			}
		}
		n, err := s.poll(ctx, pause, &outlets)
		if err != nil {
			return control.Exit{}, err
		}
		if n.code != "" {
			ended()
		}
		if n.drained && outlets[0].idle() && outlets[1].idle() {
			return parseExit(n.code)
		}
		fed, err := s.feed(ctx, n.input, input)
		if err != nil {
			return control.Exit{}, fmt.Errorf("its input could not be sent: %w", err)
		}
		pause = min(2*pause, lastPause)
		if fed || n.output != [2]string{} {
			pause = firstPause
		}
	}
}

func parseExit(text string) (control.Exit, error) {
	code, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return control.Exit{}, errMalformed
	}
	return control.Exit{Code: int(code)}, nil
}

// readInput returns the job's input in pieces, of which an empty one is the last. Its goroutine ends with the input, or
// with the process.
func (s *session) readInput(ctx context.Context) <-chan string {
	if !s.Stdin {
		return nil
	}
	pieces := make(chan string)
	go func() {
		buffer := make([]byte, piece)
		for {
			n, _ := s.In.Read(buffer) // any error ends the input
			select {
			case pieces <- string(buffer[:n]):
			case <-ctx.Done():
				return
			}
			if n == 0 {
				return
			}
		}
	}()
	return pieces
}

func (s *session) feed(ctx context.Context, state string, input <-chan string) (fed bool, _ error) {
	switch state {
	case "deaf":
		s.In.Close()
	case "ready":
		select {
		case data := <-input:
			_, err := s.call(ctx, 0, "feed", data)
			return true, err
		default:
		}
	}
	return false, nil
}
