package guest

import (
	"io"
	"sync"

	"github.com/jobd/jobd/worker/internal/control"
	"github.com/jobd/jobd/worker/internal/sandbox"
)

// relay puts a terminal between pipes and a process, if that wants one. A terminal from outside
// would not work in gVisor, and could not be checkpointed.
type relay struct {
	stdio    sandbox.Stdio // for the process
	terminal *sandbox.Terminal
	finish   func() // returns once the pipes have all that an ended process wrote
}

// newRelay passes on no input until feed is called.
func newRelay(pipes sandbox.Stdio, size *control.Size) (*relay, error) {
	if size == nil {
		return &relay{stdio: pipes, finish: func() {}}, nil
	}
	terminal, err := sandbox.OpenTerminal()
	if err != nil {
		return nil, err
	}
	var copying sync.WaitGroup
	copying.Go(func() { terminal.Copy(func(data []byte) { _, _ = pipes.Out.Write(data) }) }) // with no reader, it is dropped
	r := &relay{
		stdio:    terminal.Stdio(),
		terminal: terminal,
		finish: sync.OnceFunc(func() {
			terminal.Finish()
			copying.Wait()
			terminal.Close()
		}),
	}
	r.resize(size)
	return r, nil
}

// feed copies the input to the terminal until that ends, and calls before ahead of each piece.
func (r *relay) feed(input io.Reader, before func()) {
	if r.terminal == nil {
		return
	}
	buf := make([]byte, 16<<10)
	for {
		n, err := input.Read(buf)
		before()
		if err != nil {
			_, _ = r.terminal.Ours.Write([]byte{control.EndOfTransmission})
			return
		}
		if _, err := r.terminal.Ours.Write(buf[:n]); err != nil {
			return
		}
	}
}

func (r *relay) resize(size *control.Size) {
	if r.terminal != nil && size != nil {
		r.terminal.Resize(size.Rows, size.Columns)
	}
}
