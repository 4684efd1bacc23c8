package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
)

// members holds the output of each attempt of each member of an array.
var members = [][]string{{"abcd"}, {"efgh", "ijkl"}, {""}, {"mnop", "qr"}}

// breaking serves that array one byte to a message, and breaks each stream after so many. Each
// reader finds the members in their first attempt, with the others still to come.
type breaking struct {
	jobv1connect.UnimplementedJobServiceHandler
	after int
}

// walk calls send where each attempt begins, with 0 for the byte, and then for each of its bytes.
func (b breaking) walk(index int64, attempt int32, later bool, start func(output string, first bool) int, send func(index int64, attempt int32, offset int, c byte)) {
	sent, first := 0, true
	count := func() {
		if sent++; sent == b.after {
			panic(http.ErrAbortHandler)
		}
	}
	for i := index; i < int64(len(members)); i, attempt = i+1, 0 {
		from, to := max(1, attempt), int32(len(members[i]))
		if attempt != 0 && !later {
			to = attempt
		}
		for n := from; n <= to; n, first = n+1, false {
			output, offset := members[i][n-1], 0
			if n == from {
				offset = start(output, first)
			}
			if send(i, n, offset, 0); !first {
				count()
			}
			for ; offset < len(output); offset++ {
				send(i, n, offset, output[offset])
				count()
			}
		}
	}
}

func (b breaking) StreamJobOutput(_ context.Context, r *jobv1.StreamJobOutputRequest, stream *connect.ServerStream[jobv1.StreamJobOutputResponse]) error {
	b.walk(r.GetIndex(), r.GetAttempt(), r.GetLaterAttempts(), func(output string, first bool) int {
		if hasTail(r) {
			return max(0, len(output)-int(r.GetTailBytes()))
		}
		return map[bool]int{true: int(r.GetOffset())}[first]
	}, func(index int64, attempt int32, offset int, c byte) {
		stream.Send(&jobv1.StreamJobOutputResponse{Index: &index, Attempt: attempt, Offset: int64(offset), Output: bytes.Trim([]byte{c}, "\x00")})
	})
	return stream.Send(&jobv1.StreamJobOutputResponse{Status: &jobv1.JobStatus{}})
}

func (b breaking) StreamJobTrace(_ context.Context, r *jobv1.StreamJobTraceRequest, stream *connect.ServerStream[jobv1.StreamJobTraceResponse]) error {
	b.walk(r.GetIndex(), r.GetAttempt(), r.GetLaterAttempts(), func(_ string, first bool) int {
		return map[bool]int{true: int(r.GetAfter())}[first]
	}, func(index int64, attempt int32, offset int, c byte) {
		message := &jobv1.StreamJobTraceResponse{Index: &index, Attempt: attempt}
		if c != 0 {
			message.Event = &jobv1.TraceEvent{Sequence: int64(offset + 1), Command: string(c)}
		}
		stream.Send(message)
	})
	return stream.Send(&jobv1.StreamJobTraceResponse{Status: &jobv1.JobStatus{}})
}

func (b breaking) WatchJobs(_ context.Context, r *jobv1.WatchJobsRequest, stream *connect.ServerStream[jobv1.WatchJobsResponse]) error {
	at, _ := strconv.Atoi(r.GetCursor())
	for n := at + 1; n <= at+b.after; n++ {
		stream.Send(&jobv1.WatchJobsResponse{Cursor: strconv.Itoa(n), Id: strconv.Itoa(n)})
	}
	panic(http.ErrAbortHandler)
}

func TestFollowersResumeAcrossAttemptsAndMembers(t *testing.T) {
	for _, after := range []int{1, 2, 3, 5} {
		t.Run(fmt.Sprint("broken after ", after), func(t *testing.T) {
			t.Parallel()
			_, c := serve(t, breaking{after: after}, time.Minute)
			var whole, tails, events, changes string
			for message, err := range c.Output(t.Context(), &jobv1.StreamJobOutputRequest{}) {
				whole += string(must(message, err).GetOutput())
			}
			for message, err := range c.Output(t.Context(), &jobv1.StreamJobOutputRequest{Start: &jobv1.StreamJobOutputRequest_TailBytes{TailBytes: 2}}) {
				tails += string(must(message, err).GetOutput())
			}
			for message, err := range c.Trace(t.Context(), &jobv1.StreamJobTraceRequest{}) {
				events += must(message, err).GetEvent().GetCommand()
			}
			for message, err := range c.Watch(t.Context(), &jobv1.WatchJobsRequest{}) {
				if changes += must(message, err).GetId(); len(changes) == 7 {
					break
				}
			}
			if whole != "abcdefghijklmnopqr" || tails != "cdghijklopqr" || events != whole || changes != "1234567" {
				t.Errorf("got %q, %q, %q and %q", whole, tails, events, changes)
			}
		})
	}
}

// forgetful acts on each call, and loses the answer to every other one.
type forgetful struct {
	jobv1connect.UnimplementedJobServiceHandler
	mu    sync.Mutex
	calls int
	keys  map[string]bool
	input []byte
}

func (f *forgetful) act(effect func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	effect()
	if f.calls++; f.calls%2 == 1 {
		panic(http.ErrAbortHandler)
	}
}

func (f *forgetful) RunJob(_ context.Context, r *jobv1.RunJobRequest) (*jobv1.RunJobResponse, error) {
	response := &jobv1.RunJobResponse{}
	f.act(func() {
		response.Existed = r.GetKey() != "" && f.keys[r.GetKey()]
		f.keys[r.GetKey()] = true
		response.Id = fmt.Sprint(len(f.keys))
	})
	return response, nil
}

func (f *forgetful) RestoreJob(ctx context.Context, r *jobv1.RestoreJobRequest) (*jobv1.RestoreJobResponse, error) {
	job, err := f.RunJob(ctx, &jobv1.RunJobRequest{Key: r.GetKey()})
	return &jobv1.RestoreJobResponse{Id: job.GetId()}, err
}

func (f *forgetful) WriteJobInput(_ context.Context, r *jobv1.WriteJobInputRequest) (*jobv1.WriteJobInputResponse, error) {
	if len(r.GetData()) > inputPiece || r.GetId() == "closed" {
		return &jobv1.WriteJobInputResponse{Closed: true}, nil
	}
	f.act(func() {
		if r.Offset != nil {
			f.input = f.input[:r.GetOffset()]
		}
		f.input = append(f.input, r.GetData()...)
	})
	return &jobv1.WriteJobInputResponse{}, nil
}

func TestALostAnswerMakesNoSecondJob(t *testing.T) {
	_, c := serve(t, &forgetful{keys: map[string]bool{}}, time.Minute)
	request := &jobv1.RunJobRequest{}
	for _, want := range []string{"1", "2"} {
		if job := must(c.Submit(t.Context(), request)); job.GetId() != want || job.GetExisted() {
			t.Errorf("got %v, want job %s", job, want)
		}
	}
	for _, want := range []string{"3", "4"} {
		if job := must(c.Restore(t.Context(), &jobv1.RestoreJobRequest{})); job.GetId() != want {
			t.Errorf("got %v, want job %s", job, want)
		}
	}
}

func TestInputIsNeverRepeated(t *testing.T) {
	job := &forgetful{}
	_, c := serve(t, job, time.Minute)
	text := strings.Repeat("0123456", 100_000)
	must(io.WriteString(c.Input(t.Context(), "id"), text))
	if _, err := io.WriteString(c.MoreInput(t.Context(), "id"), "more"); !errors.Is(err, ErrInputInDoubt) {
		t.Errorf("with no offset: %v", err)
	}
	if _, err := io.WriteString(c.Input(t.Context(), "closed"), "more"); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("once it is closed: %v", err)
	}
	job.mu.Lock()
	defer job.mu.Unlock()
	if string(job.input) != text+"more" {
		t.Errorf("the job got %d bytes", len(job.input))
	}
}
