package artifacts

import (
	"context"
	"errors"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// reconnectDelay is the pause before another call to a node that did not answer.
const reconnectDelay = 500 * time.Millisecond

// Logs reads what the worker has recorded of attempts: their output, trace and usage.
// It reads from this node's worker, from the node that ran the attempt, or from the archive.
type Logs struct {
	config  Config
	archive *archived
}

// NewLogs returns the logs of the jobs in a storage.
func NewLogs(config Config, storage *Storage) *Logs {
	return &Logs{config: config, archive: storage.archive}
}

// logReader reads an attempt, wherever it is. After remote has failed, either may be called again, and must go on from
// where that left off.
type logReader struct {
	local  func(*worker.Attempt) error
	remote func(*cluster.Peer) error
}

// RunsElsewhere reports whether another node is running a job.
func (l *Logs) RunsElsewhere(j queue.Job) bool {
	return j.Running() && l.config.Peers.IsOther(j.Node())
}

// OpenOwn calls use with the latest attempt of a job that this node has claimed, unless that has not run.
func (l *Logs) OpenOwn(ctx context.Context, j queue.Job, use func(*worker.Attempt) error) error {
	if l.config.Peers.IsOther(j.Node()) {
		return nil
	}
	return l.read(ctx, j, j.Attempt(), false, logReader{local: use})
}

// read has one of a job's attempts read, unless that has not run. With wait, it first waits for the attempt to run,
// and gives a node that is running it as long as its lease to answer.
func (l *Logs) read(ctx context.Context, j queue.Job, number int32, wait bool, reader logReader) error {
	if !j.Launched(number) && !wait {
		return nil
	}
	jobs := l.config.Queue.Jobs
	for {
		var err error
		j, err = jobs.Await(ctx, j, func(j queue.Job) bool { return j.Launched(number) || l.RunsElsewhere(j) })
		if err != nil || !j.EverClaimed() {
			return err
		}
		err = l.readOnce(ctx, j, number, reader)
		stillLeased := j.Running() && j.Attempt() <= number && !j.Status.GetUnreachable()
		tryAgain := errors.Is(err, cluster.ErrUnreachable) && wait && stillLeased && !cluster.Relayed(ctx)
		if !tryAgain {
			return err
		}

		select {
		case <-time.After(reconnectDelay):
		case <-ctx.Done():
			return ctx.Err()
		}
		j, err = jobs.Reload(j)
		if err != nil {
			return err
		}
	}
}

// readOnce reads an attempt's log from where it is now: on this node, on another node or in the archive.
func (l *Logs) readOnce(ctx context.Context, j queue.Job, number int32, reader logReader) error {
	status, err := l.config.Queue.Jobs.AttemptStatus(j, number)
	if err != nil {
		return err
	}
	id := j.AttemptID(number)
	fromArchive := func() error { return l.archive.readLog(ctx, id, reader.local) }
	if !l.config.Peers.IsOther(status.GetNode()) {
		return l.readOwn(id, status, reader.local, fromArchive)
	}
	ended := j.Attempt() > number || j.Ended()
	neverRan := ended && status.GetStartedAt() == nil && status.GetReason() != job.Lost
	if neverRan {
		return nil
	}
	return l.archive.readElsewhere(ctx, l.config.Peers, status.GetNode(), ended, reader.remote, fromArchive)
}

// readOwn turns to the archive for an attempt that the cap on output has taken off this node's disk.
func (l *Logs) readOwn(id worker.ID, status *job.Status, use func(*worker.Attempt) error, fromArchive func() error) error {
	attempt, err := l.config.Worker.Attempt(id)
	if err == nil {
		return use(attempt)
	}
	if errors.Is(err, worker.ErrClosed) {
		return err
	}
	if err := fromArchive(); !errors.Is(err, archive.ErrMissing) {
		return err
	}
	// The files of an attempt that wrote nothing are not synced, so a power cut can take them.
	wroteNothing := status.GetStartedAt() == nil || (status.ExitCode != nil && status.GetOutputBytes() == 0)
	if errors.Is(err, worker.ErrNotFound) && wroteNothing {
		return nil
	}
	l.config.Logger.Error("cannot open a job's files", "job", id.Job, "error", err)
	return ErrLost
}

// Samples returns an attempt's usage series.
func (l *Logs) Samples(ctx context.Context, j queue.Job, number int32) ([]*jobv1.UsageSample, error) {
	var samples []*jobv1.UsageSample
	err := l.read(ctx, j, number, false, logReader{
		local: func(attempt *worker.Attempt) error {
			samples = job.SamplesOf(attempt.Samples(0))
			return nil
		},
		remote: func(peer *cluster.Peer) error {
			answer, err := peer.Jobs.GetJobUsage(ctx, &jobv1.GetJobUsageRequest{Id: j.ID, Attempt: number})
			samples = answer.GetSamples()
			return peer.Explain(ctx, err)
		},
	})
	return samples, err
}
