package api

import (
	"cmp"
	"context"
	"net/http"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/worker"
)

// traceHandler streams jobs' traces.
type traceHandler struct {
	walks  walker
	logs   *artifacts.Logs
	policy func() *policy.Policy
}

func (h *traceHandler) StreamJobTrace(
	ctx context.Context, request *jobv1.StreamJobTraceRequest, stream *connect.ServerStream[jobv1.StreamJobTraceResponse],
) error {
	return h.sendTrace(ctx, request, stream.Send)
}

// serveTrace sends the messages of StreamJobTrace as lines of JSON.
func (h *traceHandler) serveTrace(w *response, r *http.Request) error {
	request := &jobv1.StreamJobTraceRequest{Id: r.PathValue("id")}
	err := parseQuery(r, map[string]parameter{
		"attempt": numberParameter(&request.Attempt),
		"index":   optionalNumberParameter(&request.Index),
		"after":   numberParameter(&request.After),
		"follow":  boolParameter(func(follow bool) { request.NoFollow = !follow }),
	})
	if err != nil {
		return err
	}
	request.NoFollow = request.NoFollow || r.Method == http.MethodHead
	return h.sendTrace(r.Context(), request, func(message *jobv1.StreamJobTraceResponse) error { return w.sendLine(message) })
}

// sendTrace may first send nil, which stands for the headers.
func (h *traceHandler) sendTrace(ctx context.Context, request *jobv1.StreamJobTraceRequest, send func(*jobv1.StreamJobTraceResponse) error) error {
	if request.GetAfter() < 0 {
		return invalid("a sequence number cannot be negative")
	}
	w, err := h.walks.start(ctx, request, request.Index)
	if err != nil {
		return err
	}
	if err := h.logs.CheckTraced(cmp.Or(w.job.Status.GetRuntime(), w.job.Options.Runtime)); err != nil {
		return err
	}
	// A server that does not trace may still have what an earlier one recorded. It sends nothing until it has found
	// some, so that it can still refuse.
	whyNoTracing := h.policy().ForAdmission().Host.Tracing
	traces := whyNoTracing == nil
	w.follow = w.follow && traces
	if traces {
		if err := send(nil); err != nil {
			return err
		}
	}

	seesArgs := callerOf(ctx).SeesVariablesOf(w.job.Owner)
	foundAny := request.GetAfter() > 0
	var last step
	status, err := w.run(ctx, func(s step) error {
		last = s
		options := worker.TraceOptions{NoFollow: !w.follow}
		if s.isFirst {
			options.After = request.GetAfter()
		}
		if s.isAnnounced() && options.After == 0 && traces {
			if err := send(&jobv1.StreamJobTraceResponse{
				Attempt:         s.attempt,
				Index:           s.index,
				PreviousAttempt: s.previous,
			}); err != nil {
				return err
			}
		}
		return h.logs.ReadTrace(ctx, s.job, s.attempt, options, func(event *jobv1.TraceEvent) error {
			foundAny = true
			unrecorded := len(event.GetArgs()) == 0 // as in a job that has secrets
			if event.GetKind() == jobv1.TraceEvent_KIND_EXEC && (unrecorded || !seesArgs) {
				event.Args = nil
				event.ArgsHidden = true
			}
			return send(&jobv1.StreamJobTraceResponse{Attempt: s.attempt, Index: s.index, Event: event})
		})
	})
	if err != nil {
		return err
	}
	if !traces && !foundAny {
		return errorf(connect.CodeFailedPrecondition, "this server does not trace jobs: %v", whyNoTracing)
	}
	return send(&jobv1.StreamJobTraceResponse{Attempt: last.attempt, Index: last.index, Status: status})
}
