package api

import (
	"context"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/runner"
	"github.com/jobd/jobd/worker"
)

// outputHandler streams jobs' output.
type outputHandler struct {
	walks   walker
	logs    *artifacts.Logs
	holds   *artifacts.Holds
	monitor *runner.Monitor
}

func (h *outputHandler) StreamJobOutput(
	ctx context.Context, request *jobv1.StreamJobOutputRequest, stream *connect.ServerStream[jobv1.StreamJobOutputResponse],
) error {
	options, err := parseOutputOptions(request)
	if err != nil {
		return err
	}
	w, err := h.walks.start(ctx, request, request.Index)
	if err != nil {
		return err
	}
	release, err := holdIfAsked(ctx, h.holds, w.job, options.Hold)
	if err != nil {
		return err
	}
	defer release()
	if err := stream.Send(nil); err != nil { // the headers go now, since the job may stay silent
		return err
	}

	w.allAttempts = options.Hold
	var sender outputSender
	status, err := w.run(ctx, func(s step) error {
		if options.Hold && s.index != nil {
			h.holds.Reach(s.job)
		}
		stepOptions := optionsFor(s, options)
		sender = outputSender{stream: stream, step: s, announce: s.isAnnounced() || artifacts.IsTail(stepOptions)}
		return h.readStep(ctx, s, stepOptions, artifacts.OutputSink{Chunk: sender.sendChunk, Pull: sender.sendPull})
	})
	if err != nil {
		return err
	}
	last := sender.newMessage(sender.end)
	last.Status = status
	return stream.Send(last)
}

// parseOutputOptions checks a request for output, and returns its options for the worker.
func parseOutputOptions(request *jobv1.StreamJobOutputRequest) (worker.OutputOptions, error) {
	options := worker.OutputOptions{
		Offset:   request.GetOffset(),
		Stream:   worker.Stream(request.GetStream()),
		NoFollow: request.GetNoFollow(),
		Hold:     request.GetHold(),
	}
	switch start := request.GetStart().(type) {
	case *jobv1.StreamJobOutputRequest_TailBytes:
		options.TailBytes = &start.TailBytes
	case *jobv1.StreamJobOutputRequest_TailLines:
		options.TailLines = &start.TailLines
	}
	if min(request.GetOffset(), request.GetTailBytes(), request.GetTailLines()) < 0 {
		return options, invalid("an offset or a tail cannot be negative")
	}
	if options.Stream < 0 || options.Stream > worker.Stderr {
		return options, invalid("there is no stream %d", options.Stream)
	}
	return options, nil
}

// optionsFor returns the part of a walk's options that applies to one step.
func optionsFor(s step, options worker.OutputOptions) worker.OutputOptions {
	if !s.isFirst {
		options.Offset = 0
	}
	// An attempt that has not begun has an empty tail, so all that it writes comes after that.
	hasNotBegun := s.attempt == s.job.Attempt() && s.job.Status.GetStartedAt() == nil
	if s.previous != nil || hasNotBegun {
		options.TailBytes = nil
		options.TailLines = nil
	}
	return options
}

// readStep sends one attempt's output to a sink. The first chunk is an empty one, at the offset where the rest begins.
func (h *outputHandler) readStep(ctx context.Context, s step, options worker.OutputOptions, sink artifacts.OutputSink) error {
	if !artifacts.IsTail(options) {
		if err := sink.Chunk(worker.Chunk{Offset: options.Offset}); err != nil {
			return err
		}
	}
	if sink.Pull != nil && !options.NoFollow {
		if err := h.monitor.FollowPull(ctx, s.job, s.attempt, sink.Pull); err != nil {
			return err
		}
	}
	return h.logs.ReadOutput(ctx, s.job, s.attempt, options, sink)
}

// outputSender turns one step's chunks into messages.
type outputSender struct {
	stream *connect.ServerStream[jobv1.StreamJobOutputResponse]
	step   step
	// announce has the step's first chunk sent, though that is empty.
	announce bool
	// end is the offset that follows the last chunk.
	end int64
}

func (o *outputSender) newMessage(offset int64) *jobv1.StreamJobOutputResponse {
	return &jobv1.StreamJobOutputResponse{Attempt: o.step.attempt, Index: o.step.index, Offset: offset}
}

// sendChunk sends a piece of output, or a gap. It sends an empty chunk only to announce an attempt.
func (o *outputSender) sendChunk(chunk worker.Chunk) error {
	o.end = artifacts.ChunkEnd(chunk)
	message := o.newMessage(chunk.Offset)
	message.Output = chunk.Data
	message.Stream = jobv1.OutputStream(chunk.Stream)
	switch {
	case chunk.Missed > 0:
		message.Gap = &jobv1.OutputGap{Bytes: chunk.Missed, Cause: jobv1.OutputGap_Cause(chunk.Cause)}
	case len(chunk.Data) > 0:
		message.Time = timestamppb.New(chunk.Time)
	case o.announce:
		message.PreviousAttempt = o.step.previous
	default:
		return nil
	}
	return o.stream.Send(message)
}

func (o *outputSender) sendPull(progress *jobv1.PullProgress) error {
	message := o.newMessage(o.end)
	message.Pull = progress
	return o.stream.Send(message)
}
