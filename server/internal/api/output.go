package api

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

// findAttempt is find for a request that names an attempt too.
func (s *service) findAttempt(ctx context.Context, id string, attempt int32) (*jobv1.Job, error) {
	job, err := s.find(ctx, id)
	if err == nil && attempt != 0 && attempt != job.GetStatus().GetAttempt() {
		return nil, errorf(connect.CodeNotFound, "the job has no attempt %d", attempt)
	}
	return job, err
}

// checkHolder keeps a reader from stalling another's job, or from letting its output be overwritten.
func checkHolder(ctx context.Context, job *jobv1.Job, hold bool) error {
	if hold && job.GetOwner() != callerOf(ctx).GetName() {
		return errorf(connect.CodePermissionDenied, "only a job's owner may hold its output")
	}
	return nil
}

// lastStatus returns the status that ends a stream.
func (s *service) lastStatus(ctx context.Context, job *jobv1.Job, follow bool) (_ *jobv1.JobStatus, err error) {
	if follow && !worker.State(job.GetStatus().GetState()).Final() {
		job, err = s.Scheduler.Wait(ctx, job.GetId())
	} else {
		s.Scheduler.Refresh(job)
	}
	return job.GetStatus(), err
}

func outputOptions(request *jobv1.StreamJobOutputRequest) (worker.OutputOptions, error) {
	options := worker.OutputOptions{
		Offset: request.GetOffset(), Stream: worker.Stream(request.GetStream()), NoFollow: request.GetNoFollow(), Hold: request.GetHold(),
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

// readOutput calls visit with each chunk. After a tail, the first is an empty one at its offset.
func (s *service) readOutput(ctx context.Context, job *jobv1.Job, options worker.OutputOptions, visit func(worker.Chunk) error) error {
	// A job that has not begun has an empty tail, so all that it writes comes after that.
	if job.GetStatus().GetStartedAt() == nil {
		options.TailBytes, options.TailLines = nil, nil
	}
	attempt, err := s.Scheduler.Attempt(ctx, job, !options.NoFollow)
	if attempt == nil {
		return err
	}
	reader, err := attempt.Output(ctx, options)
	if err != nil {
		return err
	}
	defer reader.Close()
	if options.TailBytes != nil || options.TailLines != nil {
		err = visit(worker.Chunk{Offset: reader.Offset()})
	}
	for err == nil {
		var chunk worker.Chunk
		if chunk, err = reader.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = visit(chunk)
		}
	}
	return err
}

func (s *service) StreamJobOutput(ctx context.Context, request *jobv1.StreamJobOutputRequest, stream *connect.ServerStream[jobv1.StreamJobOutputResponse]) error {
	options, err := outputOptions(request)
	if err != nil {
		return err
	}
	job, err := s.findAttempt(ctx, request.GetId(), request.GetAttempt())
	if err != nil {
		return err
	}
	if err := checkHolder(ctx, job, options.Hold); err != nil {
		return err
	}
	if err := stream.Send(nil); err != nil { // the headers, since the job may stay silent
		return err
	}
	attempt, end := job.GetStatus().GetAttempt(), options.Offset
	err = s.readOutput(ctx, job, options, func(chunk worker.Chunk) error {
		message := &jobv1.StreamJobOutputResponse{Output: chunk.Data, Stream: jobv1.OutputStream(chunk.Stream), Attempt: attempt, Offset: chunk.Offset}
		if chunk.Missed > 0 {
			message.Gap = &jobv1.OutputGap{Bytes: chunk.Missed, Cause: jobv1.OutputGap_Cause(chunk.Cause)}
		} else if len(chunk.Data) > 0 {
			message.Time = timestamppb.New(chunk.Time)
		}
		end = chunk.Offset + chunk.Missed + int64(len(chunk.Data))
		return stream.Send(message)
	})
	if err != nil {
		return err
	}
	status, err := s.lastStatus(ctx, job, !options.NoFollow)
	if err != nil {
		return err
	}
	return stream.Send(&jobv1.StreamJobOutputResponse{Attempt: attempt, Offset: end, Status: status})
}
