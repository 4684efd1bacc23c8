package runner

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/jobd/jobd/worker"
)

// maxEchoLine is where a line without an end is broken.
const maxEchoLine = 4 << 10

// echo copies an attempt's output to [Config.Echo], if that is set, as an ordinary reader. It leaves private jobs out.
func echo(r *run, attempt Attempt, options worker.OutputOptions) {
	if r.config.Echo == nil || r.job.Options.Private {
		return
	}
	reader, err := attempt.Output(r.runner.alive, options)
	if err != nil {
		r.config.Logger.Error("cannot echo a job's output", "job", r.job.ID, "error", err)
		return
	}
	shortID := r.job.ID[:8] + strings.TrimPrefix(r.job.ID, r.job.Root)
	// Nothing waits for this goroutine, since a write to a stalled terminal cannot be interrupted.
	go func() {
		defer reader.Close()
		echoLines(r.config.Echo, shortID, reader.Next)
	}()
}

// echoLines writes each line of some output in quotes, so that a job cannot forge another's or control the terminal.
func echoLines(w io.Writer, id string, next func() (worker.Chunk, error)) {
	names := [...]string{worker.Stdout: "stdout", worker.Stderr: "stderr"}
	var unfinished [len(names)][]byte
	flush := func(stream worker.Stream) {
		if line := unfinished[stream]; len(line) > 0 {
			fmt.Fprintf(w, "%s %s %q\n", id, names[stream], bytes.TrimSuffix(line, []byte("\n")))
			unfinished[stream] = line[:0]
		}
	}
	for {
		chunk, err := next()
		if err != nil || chunk.Missed > 0 {
			flush(worker.Stdout)
			flush(worker.Stderr)
		}
		if err != nil {
			return
		}
		if chunk.Missed > 0 {
			fmt.Fprintf(w, "%s gap %d bytes (%v)\n", id, chunk.Missed, chunk.Cause)
		}
		for line := range bytes.Lines(chunk.Data) {
			unfinished[chunk.Stream] = append(unfinished[chunk.Stream], line...)
			if bytes.HasSuffix(line, []byte("\n")) || len(unfinished[chunk.Stream]) >= maxEchoLine {
				flush(chunk.Stream)
			}
		}
	}
}
