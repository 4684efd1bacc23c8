package scheduler

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"

	"github.com/jobd/jobd/worker"
)

// maxEchoLine is where a line without an end is broken.
const maxEchoLine = 4 << 10

// echo copies an attempt's output to the server's own, as an ordinary reader. Nothing waits for
// it, because a write to a stalled terminal cannot be interrupted.
func (s *Scheduler) echo(attempt *worker.Attempt, options worker.OutputOptions) {
	if s.config.Echo == nil {
		return
	}
	reader, err := attempt.Output(s.closed, options)
	if err != nil {
		s.config.Logger.Error("cannot echo a job's output", "job", attempt.ID().Job, "error", err)
		return
	}
	go func() {
		defer reader.Close()
		id := attempt.ID().Job
		echoLines(s.config.Echo, id[:8]+filepath.Ext(id), reader.Next)
	}()
}

// echoLines quotes each line, so that a job cannot forge another's or control the terminal.
func echoLines(w io.Writer, job string, next func() (worker.Chunk, error)) {
	names := [...]string{worker.Stdout: "stdout", worker.Stderr: "stderr"}
	var partial [len(names)][]byte
	flush := func(stream worker.Stream) {
		if line := partial[stream]; len(line) > 0 {
			fmt.Fprintf(w, "%s %s %q\n", job, names[stream], bytes.TrimSuffix(line, []byte("\n")))
			partial[stream] = line[:0]
		}
	}
	for {
		chunk, err := next()
		if err != nil || chunk.Missed > 0 {
			flush(worker.Stdout)
			flush(worker.Stderr)
			if err != nil {
				return
			}
			fmt.Fprintf(w, "%s gap %d bytes (%v)\n", job, chunk.Missed, chunk.Cause)
		}
		for line := range bytes.Lines(chunk.Data) {
			if partial[chunk.Stream] = append(partial[chunk.Stream], line...); line[len(line)-1] == '\n' || len(partial[chunk.Stream]) >= maxEchoLine {
				flush(chunk.Stream)
			}
		}
	}
}
