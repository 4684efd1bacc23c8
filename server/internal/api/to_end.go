package api

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/oneshot"
	"github.com/jobd/jobd/worker"
)

const defaultExecTimeout = time.Minute

// toEndHandler serves the calls that run a job or a command, and answer once with all that came of it.
type toEndHandler struct {
	find     finder
	known    knownFields
	runs     *oneshot.Runs
	commands *execHandler
	inputs   *inputHandler
}

func (h *toEndHandler) RunToEnd(ctx context.Context, request *jobv1.RunToEndRequest) (*jobv1.RunToEndResponse, error) {
	if err := h.known.check(request); err != nil {
		return nil, err
	}
	c := callerOf(ctx)
	run, err := h.runs.Submit(ctx, c.User, request, h.find.forCaller(ctx))
	if err != nil {
		return nil, err
	}
	if !run.Existed {
		c.audit("start", slices.Concat([]any{"job", run.ID}, job.AuditDetails(run.Request))...)
	}
	answer, err := run.Finish(ctx)
	if err != nil {
		return nil, err
	}
	return answer, refusalOf(answer.GetStatus())
}

func (h *toEndHandler) ExecToEnd(ctx context.Context, request *jobv1.ExecToEndRequest) (*jobv1.ExecToEndResponse, error) {
	stdin, badStdin := oneshot.Stdin(request)
	limit, badCap := oneshot.OutputCap(request.GetOutputCap())
	if err := cmp.Or(h.known.check(request), badStdin, badCap); err != nil {
		return nil, err
	}
	command := request.GetCommand()
	if command == nil || command.GetStdin() || command.GetTerminal() != nil {
		return nil, invalid("ExecToEnd needs a command with no stdin or terminal of its own; give its input in the request's stdin")
	}
	command.Stdin = len(stdin) > 0
	command.Timeout = cmp.Or(command.GetTimeout(), durationpb.New(defaultExecTimeout))
	j, err := h.find.owned(ctx, command.GetId(), "run a command in it")
	if err != nil {
		return nil, err
	}
	command.Id = j.ID // a name may mean another job by the time that the input is written

	running, giveUp := context.WithCancelCause(ctx)
	var feeding sync.WaitGroup
	defer feeding.Wait()
	defer giveUp(nil)
	answer := &jobv1.ExecToEndResponse{}
	stdout := &oneshot.Stream{Cap: limit}
	stderr := &oneshot.Stream{Cap: limit}
	err = h.commands.exec(running, command, func(message *jobv1.ExecJobResponse) error {
		switch {
		case message.GetExec() != "" && command.GetStdin():
			feeding.Go(func() {
				if err := h.feed(running, j.ID, message.GetExec(), stdin); err != nil {
					giveUp(err)
				}
			})
		case message.GetStream() == jobv1.OutputStream(worker.Stderr):
			stderr.Add(message.GetOutput())
		default:
			stdout.Add(message.GetOutput())
		}
		answer.Status = message.GetStatus()
		return nil
	})
	if err != nil {
		return nil, cmp.Or(context.Cause(running), err)
	}
	answer.Stdout, answer.RawStdout, answer.StdoutTruncated = stdout.Fields()
	answer.Stderr, answer.RawStderr, answer.StderrTruncated = stderr.Fields()
	return answer, nil
}

// feed writes all of a command's stdin, or as much as the command takes.
func (h *toEndHandler) feed(ctx context.Context, id, exec string, stdin []byte) error {
	const chunk = 1 << 20 // which another node takes in one call
	for offset := 0; offset < len(stdin); offset += chunk {
		end := min(offset+chunk, len(stdin))
		answer, err := h.inputs.WriteJobInput(ctx, &jobv1.WriteJobInputRequest{Id: id, Exec: exec, Data: stdin[offset:end], Close: end == len(stdin)})
		if err != nil || answer.GetClosed() {
			return err
		}
	}
	return nil
}
