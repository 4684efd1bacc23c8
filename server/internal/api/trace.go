package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/scheduler"
	"github.com/jobd/jobd/worker"
)

var eventKinds = map[worker.EventKind]jobv1.TraceEvent_Kind{
	worker.EventExec:        jobv1.TraceEvent_KIND_EXEC,
	worker.EventExit:        jobv1.TraceEvent_KIND_EXIT,
	worker.EventOOMKill:     jobv1.TraceEvent_KIND_OOM_KILL,
	worker.EventDropped:     jobv1.TraceEvent_KIND_DROPPED,
	worker.EventInterrupted: jobv1.TraceEvent_KIND_INTERRUPTED,
}

func newTraceEvent(e worker.Event) *jobv1.TraceEvent {
	event := &jobv1.TraceEvent{
		Kind: eventKinds[e.Kind], Sequence: e.Sequence, Pid: int32(e.PID), ParentPid: int32(e.ParentPID),
		Command: e.Command, Path: e.Path, Args: e.Args, Signal: int32(e.Signal), Dropped: e.Dropped,
	}
	if !e.Time.IsZero() {
		event.Time = timestamppb.New(e.Time)
	}
	if e.Age > 0 {
		event.ForkedAt = timestamppb.New(e.Time.Add(-e.Age))
	}
	if e.Kind == worker.EventExit {
		event.ExitCode = new(int32(e.ExitCode))
	}
	return event
}

func (s *service) StreamJobTrace(ctx context.Context, request *jobv1.StreamJobTraceRequest, stream *connect.ServerStream[jobv1.StreamJobTraceResponse]) error {
	return s.sendTrace(ctx, request, stream.Send)
}

// sendTrace may first send nil, which stands for the headers.
func (s *service) sendTrace(ctx context.Context, request *jobv1.StreamJobTraceRequest, send func(*jobv1.StreamJobTraceResponse) error) error {
	if request.GetAfter() < 0 {
		return invalid("a sequence number cannot be negative")
	}
	w, err := s.newWalk(ctx, request, request.Index)
	if err != nil {
		return err
	}
	if err := s.checkTracing(cmp.Or(w.job.GetStatus().GetRuntime(), w.job.GetRequest().GetRuntime())); err != nil {
		return err
	}
	missing := s.Policy().ForAdmission().Host.Tracing // if so, there is only what an earlier jobd recorded
	if w.follow = w.follow && missing == nil; missing == nil {
		if err := send(nil); err != nil {
			return err
		}
	}
	hidesArgs := !callerOf(ctx).SeesVariables(w.job.Job)
	last, after, traced := &jobv1.StreamJobTraceResponse{}, request.GetAfter(), request.GetAfter() > 0
	last.Status, err = w.run(ctx, func(l leg) error {
		if last.Attempt, last.Index = l.number, l.index; !l.first {
			after = 0
		}
		if l.marked() && after == 0 && missing == nil {
			if err := send(&jobv1.StreamJobTraceResponse{Attempt: l.number, Index: l.index, PreviousAttempt: l.previous}); err != nil {
				return err
			}
		}
		return s.readTrace(ctx, l, worker.TraceOptions{After: after, NoFollow: !w.follow}, func(event *jobv1.TraceEvent) error {
			traced = true
			if hidesArgs && len(event.GetArgs()) > 0 {
				event.Args = nil
				event.ArgsHidden = true
			}
			return send(&jobv1.StreamJobTraceResponse{Attempt: l.number, Index: l.index, Event: event})
		})
	})
	if err != nil {
		return err
	} else if !traced && missing != nil {
		return errorf(connect.CodeFailedPrecondition, "this server does not trace jobs: %v", missing)
	}
	return send(last)
}

func (s *service) readTrace(ctx context.Context, l leg, options worker.TraceOptions, visit func(*jobv1.TraceEvent) error) error {
	return s.Scheduler.Visit(ctx, l.job, l.number, !options.NoFollow, scheduler.Visitor{
		Local: func(attempt *worker.Attempt) error {
			if err := s.checkTracing(attempt.Status().Runtime); err != nil { // it may have fallen back
				return err
			}
			for event, err := range attempt.Trace(ctx, options) {
				if err == nil {
					err = visit(newTraceEvent(event))
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
		Remote: func(peer *cluster.Peer) error {
			request := &jobv1.StreamJobTraceRequest{Id: l.job.GetId(), Attempt: l.number, After: options.After, NoFollow: options.NoFollow}
			return relayStream(ctx, peer, peer.StreamJobTrace, request, func(m *jobv1.StreamJobTraceResponse) error {
				if m.GetEvent() == nil {
					return nil
				}
				options.After = max(options.After, m.GetEvent().GetSequence())
				return visit(m.GetEvent())
			})
		},
	})
}

func (s *service) checkTracing(runtime string) error {
	if can, exists := s.Policy().Runtimes.Capabilities(runtime); exists && !can.Tracing {
		return fmt.Errorf("the job has no trace: %w", &worker.CapabilityError{Runtime: runtime, Capability: "tracing"})
	}
	return nil
}

// serveTrace sends the messages of StreamJobTrace as lines of JSON.
func (s *service) serveTrace(w http.ResponseWriter, r *http.Request) {
	request, lines := &jobv1.StreamJobTraceRequest{Id: r.PathValue("id")}, jsonLines{w: w}
	err := parseQuery(r, map[string]parameter{
		"attempt": number(&request.Attempt), "after": number(&request.After), "follow": notFollow(&request.NoFollow), "index": optionalNumber(&request.Index),
	})
	if err == nil {
		request.NoFollow = request.NoFollow || r.Method == http.MethodHead
		err = s.sendTrace(r.Context(), request, func(message *jobv1.StreamJobTraceResponse) error { return lines.send(message) })
	}
	s.endPlain(w, r, lines.begun, err)
}
