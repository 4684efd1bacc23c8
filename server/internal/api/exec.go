package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runner"
	"github.com/jobd/jobd/worker"
)

// execChunk is the most output that one message carries.
const execChunk = 32 << 10

// execHandler runs commands inside jobs.
type execHandler struct {
	find    finder
	known   knownFields
	control *runner.Control
	execs   *execs
}

func (h *execHandler) ExecJob(ctx context.Context, request *jobv1.ExecJobRequest, stream *connect.ServerStream[jobv1.ExecJobResponse]) error {
	return h.exec(ctx, request, stream.Send)
}

// serveExec sends the messages of ExecJob as lines of JSON.
func (h *execHandler) serveExec(w *response, r *http.Request) error {
	if err := parseQuery(r, nil); err != nil {
		return err
	}
	request := &jobv1.ExecJobRequest{}
	if err := newTextReader(r).readJSON(r.Body, request); err != nil {
		return err
	}
	id := r.PathValue("id")
	if request.GetId() != "" && request.GetId() != id {
		return invalid("the body names another job than the path; leave its id out")
	}
	request.Id = id
	return h.exec(r.Context(), request, func(message *jobv1.ExecJobResponse) error { return w.sendLine(message) })
}

// exec runs a command in a job, here or through the node that has the job.
func (h *execHandler) exec(ctx context.Context, request *jobv1.ExecJobRequest, send func(*jobv1.ExecJobResponse) error) error {
	if err := h.known.check(request); err != nil {
		return err
	}
	j, err := h.find.owned(ctx, request.GetId(), "run a command in it")
	if err != nil {
		return err
	}
	if request.GetProgram() == "" {
		return job.Invalid("the command names no program")
	}
	leave, err := h.execs.enter(j.ID)
	if err != nil {
		return err
	}
	defer leave()

	j, peer, err := h.control.Locate(ctx, j)
	if err != nil {
		return err
	}
	if peer != nil {
		request.Id = j.ID
		return cluster.RelayStream(ctx, peer, peer.Jobs.ExecJob, request, send)
	}
	return h.execHere(ctx, j, request, send)
}

// execHere runs a command in a job of this node's. It sends the exec's name, then its output, and then its status.
func (h *execHandler) execHere(ctx context.Context, j queue.Job, request *jobv1.ExecJobRequest, send func(*jobv1.ExecJobResponse) error) error {
	command, err := h.control.Exec(j, request)
	if err != nil {
		return err
	}
	defer command.Close()
	stopWatching := context.AfterFunc(ctx, command.Close)
	defer stopWatching()
	c := callerOf(ctx)
	c.audit("exec", "job", j.ID, "owner", j.Owner, "command", job.Summarize(request))
	name, forget := h.execs.register(j.ID, c.GetName(), command)
	defer forget()

	if err := send(&jobv1.ExecJobResponse{Exec: name}); err != nil {
		return err
	}
	if err := sendStreams(command, send); err != nil {
		return err
	}
	status, err := runner.WaitExec(command)
	if err != nil {
		return err
	}
	if status.GetStartFailure() == job.NotAllowed {
		c.auditDenial(status.GetMessage(), "job", j.ID)
	}
	return send(&jobv1.ExecJobResponse{Status: status})
}

// sendStreams sends both of a command's streams, to their ends. At the first failure it kills the command.
func sendStreams(command *worker.Exec, send func(*jobv1.ExecJobResponse) error) error {
	var sending sync.Mutex
	var failure error
	fail := sync.OnceFunc(command.Close)
	// forward sends the result of one read, and reports whether to read on.
	forward := func(stream worker.Stream, data []byte, readErr error) bool {
		sending.Lock()
		defer sending.Unlock()
		if len(data) > 0 && failure == nil {
			failure = send(&jobv1.ExecJobResponse{Output: data, Stream: jobv1.OutputStream(stream)})
		}
		if failure == nil && !errors.Is(readErr, io.EOF) {
			failure = readErr
		}
		if failure != nil {
			fail()
		}
		return failure == nil && readErr == nil
	}

	var copying sync.WaitGroup
	for stream, from := range map[worker.Stream]io.Reader{
		worker.Stdout: command.Stdout,
		worker.Stderr: command.Stderr,
	} {
		copying.Go(func() {
			buffer := make([]byte, execChunk)
			for {
				n, err := from.Read(buffer)
				if !forward(stream, buffer[:n], err) {
					return
				}
			}
		})
	}
	copying.Wait()
	return failure
}
