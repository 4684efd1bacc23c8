package artifacts

import (
	"context"
	"errors"
	"io"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// OutputSink takes an attempt's output.
type OutputSink struct {
	// Chunk is called with each chunk. For a tail, the first is an empty one at the offset where the tail begins.
	Chunk func(worker.Chunk) error
	// Pull, unless it is nil, is told how far another node has got with the attempt's image.
	Pull func(*jobv1.PullProgress) error
}

// IsTail reports whether options ask for the end of a log, and so for an offset that only the log knows.
func IsTail(options worker.OutputOptions) bool {
	return options.TailBytes != nil || options.TailLines != nil
}

// ReadOutput sends the output of one of a job's attempts to a sink.
func (l *Logs) ReadOutput(ctx context.Context, j queue.Job, number int32, options worker.OutputOptions, sink OutputSink) error {
	// The options follow the reader, so that a second source goes on where the first has failed.
	send := sink.Chunk
	sink.Chunk = func(chunk worker.Chunk) error {
		options.Offset = ChunkEnd(chunk)
		options.TailBytes = nil
		options.TailLines = nil
		return send(chunk)
	}
	return l.read(ctx, j, number, !options.NoFollow, logReader{
		local:  func(attempt *worker.Attempt) error { return readChunks(ctx, attempt, options, sink) },
		remote: func(peer *cluster.Peer) error { return relayChunks(ctx, peer, j.AttemptID(number), options, sink) },
	})
}

// ChunkEnd returns the offset that follows a chunk.
func ChunkEnd(chunk worker.Chunk) int64 { return chunk.Offset + chunk.Missed + int64(len(chunk.Data)) }

// readChunks passes the output of an attempt on this node to a sink. For a tail, an empty chunk first says where that
// begins.
func readChunks(ctx context.Context, attempt *worker.Attempt, options worker.OutputOptions, sink OutputSink) error {
	reader, err := attempt.Output(ctx, options)
	if err != nil {
		return err
	}
	defer reader.Close()
	if IsTail(options) {
		if err := sink.Chunk(worker.Chunk{Offset: reader.Offset()}); err != nil {
			return err
		}
	}
	for {
		chunk, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := sink.Chunk(chunk); err != nil {
			return err
		}
	}
}

// relayChunks passes the output of an attempt on another node to a sink.
func relayChunks(ctx context.Context, peer *cluster.Peer, id worker.ID, options worker.OutputOptions, sink OutputSink) error {
	request := &jobv1.StreamJobOutputRequest{
		Id:       id.Job,
		Attempt:  int32(id.Attempt),
		Stream:   jobv1.OutputStream(options.Stream),
		NoFollow: options.NoFollow,
		Hold:     options.Hold,
	}
	switch {
	case options.TailBytes != nil:
		request.Start = &jobv1.StreamJobOutputRequest_TailBytes{TailBytes: *options.TailBytes}
	case options.TailLines != nil:
		request.Start = &jobv1.StreamJobOutputRequest_TailLines{TailLines: *options.TailLines}
	default:
		request.Start = &jobv1.StreamJobOutputRequest_Offset{Offset: options.Offset}
	}
	return cluster.RelayStream(ctx, peer, peer.Jobs.StreamJobOutput, request, func(m *jobv1.StreamJobOutputResponse) error {
		switch {
		case m.GetPull() != nil && sink.Pull != nil:
			return sink.Pull(m.GetPull())
		case m.GetPull() != nil || m.GetStatus() != nil:
			return nil
		}
		return sink.Chunk(worker.Chunk{
			Offset: m.GetOffset(),
			Stream: worker.Stream(m.GetStream()),
			Time:   m.GetTime().AsTime(),
			Data:   m.GetOutput(),
			Missed: m.GetGap().GetBytes(),
			Cause:  worker.GapCause(m.GetGap().GetCause()),
		})
	})
}
