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
	if a.view.Get().Exit != nil {
		return ErrInputClosed
	}
	if !a.manifest.Stdin {
		return fmt.Errorf("%w: it was started without stdin", ErrInvalid)
	}
	if input.Resize != nil { // this does not wait its turn behind a job that is not reading
		a.send(control.Command{Input: &control.Input{Resize: (*control.Size)(input.Resize)}})
	}
	if len(input.Data) == 0 && !input.Close {
		return nil
	}
	select {
	case a.writing <- struct{}{}:
		defer func() { <-a.writing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// An earlier write may have given up before the shim answered.
	state, err := a.awaitInput(ctx, func(control.InputState) bool { return true })
	data := input.Data
	if input.Offset != nil && err == nil {
		if *input.Offset < 0 || *input.Offset > state.Taken {
			return fmt.Errorf("%w: the input is for offset %d, but the job has had %d bytes", ErrInvalid, *input.Offset, state.Taken)
		}
		data = data[min(int64(len(data)), state.Taken-*input.Offset):]
	}
	for last := false; err == nil && !last; {
		state, err = a.awaitInput(ctx, func(s control.InputState) bool { return s.Pending < inputPiece || s.Closed })
		if err != nil {
			break
		}
		if state.Closed && len(data) > 0 {
			return ErrInputClosed
		}
		piece := data[:min(len(data), inputPiece)]
		data, last, a.inputsSent = data[len(piece):], len(piece) == len(data), state.Heard+1
		a.send(control.Command{Input: &control.Input{Data: piece, Close: input.Close && last, Count: 1}})
		_, err = a.awaitInput(ctx, func(control.InputState) bool { return true })
	}
	return err
}

// awaitInput waits until the shim has heard all that was sent, and its state is ready.
func (a *Attempt) awaitInput(ctx context.Context, ready func(control.InputState) bool) (control.InputState, error) {
	for {
		view, changed := a.view.Watch()
		if view.Version > 0 && view.Input.Heard >= a.inputsSent && ready(view.Input) {
			return view.Input, nil
		}
		if view.Exit != nil {
			return view.Input, ErrInputClosed
		}
		if err := a.await(ctx, changed); err != nil {
			return view.Input, err
		}
	}
}
