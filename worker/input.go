package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/jobd/jobd/worker/internal/control"
)

// ErrInputClosed is the error for input to a job that takes no more: its stdin was closed, from
// either side, or it has ended.
var ErrInputClosed = errors.New("the job takes no more input")

// inputPiece is the most that goes to a shim at once. A shim holds up to two.
const inputPiece = 256 << 10

// TerminalSize is that of a terminal, in characters.
type TerminalSize struct{ Rows, Columns uint16 }

// Input is something for a job with [Spec.Stdin] or [Spec.Terminal].
type Input struct {
	Data []byte
	// Offset, if it is set, counts the bytes before Data, and what the job has had is skipped. That
	// makes a write safe to repeat, even through a later worker.
	Offset *int64
	// Close ends the input after Data. To a terminal it sends Ctrl-D.
	Close  bool
	Resize *TerminalSize
}

// Write returns once the attempt's shim has the input. It blocks while the job does not read.
func (a *Attempt) Write(ctx context.Context, input Input) error {
	if hasEnded(a) {
		return ErrInputClosed
	}
	if !a.manifest.Stdin {
		return fmt.Errorf("%w: it was started without stdin", ErrInvalid)
	}
	if input.Resize != nil { // a resize does not wait its turn behind a job that is not reading
		a.shim.send(control.Command{Input: &control.Input{Resize: (*control.Size)(input.Resize)}})
	}
	if len(input.Data) == 0 && !input.Close {
		return nil
	}
	return a.stdin.write(ctx, input)
}

// stdinWriter sends input to a shim, one write at a time, and no faster than the job reads.
type stdinWriter struct {
	attempt *Attempt
	writing chan struct{} // holds a value during a write, and so guards sent
	sent    int64         // what the shim's count of pieces will be once it has all that was sent
}

func newStdinWriter(a *Attempt) *stdinWriter {
	return &stdinWriter{attempt: a, writing: make(chan struct{}, 1)}
}

// write sends the part of an input that the shim has not taken yet, piece by piece. Writers take turns.
func (w *stdinWriter) write(ctx context.Context, input Input) error {
	select {
	case w.writing <- struct{}{}:
		defer func() { <-w.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// An earlier write may have given up before the shim answered.
	state, err := w.await(ctx, anyState)
	if err != nil {
		return err
	}
	data, err := input.after(state.Taken)
	if err != nil {
		return err
	}
	for len(data) > inputPiece {
		if err := w.sendPiece(ctx, data[:inputPiece], false); err != nil {
			return err
		}
		data = data[inputPiece:]
	}
	return w.sendPiece(ctx, data, input.Close)
}

// after returns the part of the data that a job still lacks once it has had so many bytes.
func (input Input) after(taken int64) ([]byte, error) {
	if input.Offset == nil {
		return input.Data, nil
	}
	offset := *input.Offset
	if offset < 0 || offset > taken {
		return nil, fmt.Errorf("%w: the input is for offset %d, but the job has had %d bytes", ErrInvalid, offset, taken)
	}
	return input.Data[min(int64(len(input.Data)), taken-offset):], nil
}

// sendPiece waits until the shim has room, and returns once the shim has the piece.
func (w *stdinWriter) sendPiece(ctx context.Context, piece []byte, thenClose bool) error {
	state, err := w.await(ctx, hasRoom)
	if err != nil {
		return err
	}
	if state.Closed && len(piece) > 0 {
		return ErrInputClosed
	}
	w.sent = state.Heard + 1
	w.attempt.shim.send(control.Command{Input: &control.Input{Data: piece, Close: thenClose, Count: 1}})
	_, err = w.await(ctx, anyState)
	return err
}

func anyState(control.InputState) bool { return true }

func hasRoom(s control.InputState) bool { return s.Pending < inputPiece || s.Closed }

// await waits until the shim has all that was sent, and its stdin is in a state that ready accepts.
func (w *stdinWriter) await(ctx context.Context, ready func(control.InputState) bool) (control.InputState, error) {
	for {
		view, changed := w.attempt.view.Watch()
		caughtUp := view.Version > 0 && view.Input.Heard >= w.sent
		if caughtUp && ready(view.Input) {
			return view.Input, nil
		}
		if view.Exit != nil {
			return view.Input, ErrInputClosed
		}
		if err := w.attempt.await(ctx, changed); err != nil {
			return view.Input, err
		}
	}
}
