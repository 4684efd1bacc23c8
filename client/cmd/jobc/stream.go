package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type streamCommand struct {
	ID         string `arg:"" help:"The job."`
	NoFollow   bool   `help:"Stop at what has been written so far."`
	Tail       *tail  `placeholder:"N" help:"Begin at the last N lines or, with a unit (4K, 100B), bytes."`
	Timestamps bool   `help:"Begin each line with the time at which it was written."`
	Stdout     bool   `help:"Only the job's stdout."`
	Stderr     bool   `help:"Only the job's stderr, printed on stdout."`
}

func (streamCommand) Help() string {
	return "Ctrl-C only detaches. It exits 0 whatever the job did, and 125 if output was missing.\n\nExample:\n\n  jobc stream --tail 20 --timestamps 3f2a9c1e"
}

func (c *streamCommand) Run(ctx context.Context, s *session) error {
	request := &jobv1.StreamJobOutputRequest{Id: c.ID, NoFollow: c.NoFollow}
	out := newOutputPrinter(s, c.Timestamps)
	if c.Stdout && !c.Stderr {
		request.Stream = jobv1.OutputStream_OUTPUT_STREAM_STDOUT
	} else if c.Stderr && !c.Stdout {
		request.Stream, out.stderr.file = jobv1.OutputStream_OUTPUT_STREAM_STDERR, os.Stdout
	}
	if c.Tail != nil && c.Tail.lines {
		request.Start = &jobv1.StreamJobOutputRequest_TailLines{TailLines: c.Tail.count}
	} else if c.Tail != nil {
		request.Start = &jobv1.StreamJobOutputRequest_TailBytes{TailBytes: c.Tail.count}
	}
	status, err := out.copy(ctx, request)
	if err != nil {
		return err
	}
	if explainEnd(c.ID, status); out.missed {
		return exitCode(ownFailure)
	}
	return nil
}

// outputPrinter writes a job's streams to jobc's own.
type outputPrinter struct {
	session        *session
	stdout, stderr sink
	missed         bool
}

func newOutputPrinter(s *session, timestamps bool) *outputPrinter {
	return &outputPrinter{session: s, stdout: sink{file: os.Stdout, stamped: timestamps}, stderr: sink{file: os.Stderr, stamped: timestamps}}
}

// copy prints the output, and returns the status that ends it.
func (p *outputPrinter) copy(ctx context.Context, request *jobv1.StreamJobOutputRequest) (status *jobv1.JobStatus, _ error) {
	for message, err := range p.session.Output(ctx, request) {
		if gap := message.GetGap(); gap != nil {
			p.missed = true
			notice("%s", describeGap(gap))
		}
		switch {
		case err != nil:
		case p.session.json:
			err = printJSON(message)
		case message.GetStream() == jobv1.OutputStream_OUTPUT_STREAM_STDERR:
			err = p.stderr.write(message)
		case len(message.GetOutput()) > 0:
			err = p.stdout.write(message)
		}
		if err != nil {
			return nil, err
		}
		status = message.GetStatus()
	}
	return status, nil
}

func describeGap(gap *jobv1.OutputGap) string {
	why := map[jobv1.OutputGap_Cause]string{
		jobv1.OutputGap_CAUSE_OVERWRITTEN: ": newer output took their place (--output-limit sets how much a job keeps)",
		jobv1.OutputGap_CAUSE_DISK_FULL:   ": the server's disk was full",
		jobv1.OutputGap_CAUSE_DAMAGED:     ": they are damaged on the server's disk",
	}[gap.GetCause()]
	return fmt.Sprintf("missed %d bytes of output%s", gap.GetBytes(), why)
}

type sink struct {
	file    *os.File
	stamped bool
	midLine bool
}

func (s *sink) write(message *jobv1.StreamJobOutputResponse) error {
	data := message.GetOutput()
	if s.stamped {
		stamp := message.GetTime().AsTime().Local().Format("2006-01-02T15:04:05.000Z07:00 ")
		data = nil
		for line := range bytes.Lines(message.GetOutput()) {
			if !s.midLine {
				data = append(data, stamp...)
			}
			data, s.midLine = append(data, line...), line[len(line)-1] != '\n'
		}
	}
	_, err := s.file.Write(data)
	return err
}

// explainEnd says how a job ended, unless it is running or its exit code says it all.
func explainEnd(id string, status *jobv1.JobStatus) {
	reason := status.GetReason()
	if reason == jobv1.EndReason_END_REASON_UNSPECIFIED || reason == jobv1.EndReason_END_REASON_EXITED && len(status.GetHints()) == 0 {
		return
	}
	notice("job %.8s (%s): %s", id, reasonWord(reason), strings.Join(append([]string{status.GetMessage()}, status.GetHints()...), "; "))
}
