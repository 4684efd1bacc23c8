package artifacts

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/worker"
)

// CheckTraced returns an error for a runtime whose jobs have no trace.
func (l *Logs) CheckTraced(runtime string) error {
	can, exists := l.config.Policy().Runtimes.Capabilities(runtime)
	if exists && !can.Tracing {
		return fmt.Errorf("the job has no trace: %w", &worker.CapabilityError{Runtime: runtime, Capability: "tracing"})
	}
	return nil
}

// ReadTrace calls visit with each event in the trace of one of a job's attempts.
func (l *Logs) ReadTrace(ctx context.Context, j queue.Job, number int32, options worker.TraceOptions, visit func(*jobv1.TraceEvent) error) error {
	local := func(attempt *worker.Attempt) error {
		if err := l.CheckTraced(attempt.Status().Runtime); err != nil { // the job may have fallen back to another
			return err
		}
		for event, err := range attempt.Trace(ctx, options) {
			if err != nil {
				return err
			}
			if err := visit(traceEventOf(event)); err != nil {
				return err
			}
		}
		return nil
	}
	remote := func(peer *cluster.Peer) error {
		request := &jobv1.StreamJobTraceRequest{
			Id:       j.ID,
			Attempt:  number,
			After:    options.After,
			NoFollow: options.NoFollow,
		}
		return cluster.RelayStream(ctx, peer, peer.Jobs.StreamJobTrace, request, func(m *jobv1.StreamJobTraceResponse) error {
			if m.GetEvent() == nil {
				return nil
			}
			options.After = max(options.After, m.GetEvent().GetSequence()) // for a second source
			return visit(m.GetEvent())
		})
	}
	return l.read(ctx, j, number, !options.NoFollow, logReader{local: local, remote: remote})
}

var eventKinds = map[worker.EventKind]jobv1.TraceEvent_Kind{
	worker.EventExec:        jobv1.TraceEvent_KIND_EXEC,
	worker.EventExit:        jobv1.TraceEvent_KIND_EXIT,
	worker.EventOOMKill:     jobv1.TraceEvent_KIND_OOM_KILL,
	worker.EventDropped:     jobv1.TraceEvent_KIND_DROPPED,
	worker.EventInterrupted: jobv1.TraceEvent_KIND_INTERRUPTED,
}

func traceEventOf(e worker.Event) *jobv1.TraceEvent {
	event := &jobv1.TraceEvent{
		Kind:      eventKinds[e.Kind],
		Sequence:  e.Sequence,
		Time:      job.Timestamp(e.Time),
		Pid:       int32(e.PID),
		ParentPid: int32(e.ParentPID),
		Command:   e.Command,
		Path:      e.Path,
		Args:      e.Args,
		Signal:    int32(e.Signal),
		Dropped:   e.Dropped,
	}
	if e.Age > 0 {
		event.ForkedAt = timestamppb.New(e.Time.Add(-e.Age))
	}
	if e.Kind == worker.EventExit {
		event.ExitCode = new(int32(e.ExitCode))
	}
	return event
}
