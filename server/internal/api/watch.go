package api

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
)

const (
	// watchPause lets changes gather, so that a watcher's cost does not grow with the rate of commits.
	watchPause = 25 * time.Millisecond
	// cursorPeriod is how often a watcher gets a fresh cursor while only others' jobs change.
	cursorPeriod = 5 * time.Second
)

// watch is one call of WatchJobs.
type watch struct {
	*service
	stream       *connect.ServerStream[jobv1.WatchJobsResponse]
	only         *queue.Job
	members      bool
	cursor, sent int64
}

func (s *service) WatchJobs(ctx context.Context, request *jobv1.WatchJobsRequest, stream *connect.ServerStream[jobv1.WatchJobsResponse]) error {
	w := &watch{service: s, stream: stream, members: request.GetMembers()}
	root, err := w.open(ctx, request)
	if err != nil {
		return err
	}
	changed, stop := s.Scheduler.Changes(root)
	defer stop()
	for ticks, ticked := time.Tick(cursorPeriod), true; ; {
		if ticked && w.sent != w.cursor {
			err = w.send(&jobv1.WatchJobsResponse{})
		}
		if err := errors.Join(err, w.catchUp(ctx)); err != nil {
			return err
		}
		time.Sleep(watchPause)
		select {
		case <-changed:
			ticked = false
		case <-ticks:
			ticked = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// open returns the id whose changes matter, which is empty for all.
func (w *watch) open(ctx context.Context, request *jobv1.WatchJobsRequest) (root string, _ error) {
	latest, err := w.Scheduler.Queue.Cursor()
	if w.cursor, w.sent = latest, -1; err != nil {
		return "", err
	}
	if request.GetCursor() != "" {
		if w.cursor, err = strconv.ParseInt(request.GetCursor(), 10, 64); err != nil || w.cursor < 0 {
			return "", invalid("%.40q is not a cursor from an earlier message", request.GetCursor())
		} else if w.cursor > latest {
			return "", queue.ErrCursor
		}
	}
	if request.GetId() == "" {
		return "", nil
	}
	job, err := w.find(ctx, request.GetId())
	w.only, w.members = &job, w.members || job.IsMember()
	return job.Root, err
}

func (w *watch) send(message *jobv1.WatchJobsResponse) error {
	message.Cursor, w.sent = strconv.FormatInt(w.cursor, 10), w.cursor
	return w.stream.Send(message)
}

func (w *watch) catchUp(ctx context.Context) error {
	for reach := callerOf(ctx).Reach(); ctx.Err() == nil; {
		events, err := w.Scheduler.Queue.Events(w.cursor)
		if len(events) == 0 {
			return err
		}
		for i, event := range events {
			w.cursor = event.Cursor
			// A member's change that is told as its array's is covered by any later one of those.
			covered := event.Index != nil && !w.members && slices.ContainsFunc(events[i+1:], func(e queue.Event) bool { return e.Root == event.Root })
			if !covered && (reach == "" || event.Owner == reach) && w.wants(event) {
				if err := w.tell(ctx, event); err != nil {
					return err
				}
			}
		}
	}
	return ctx.Err()
}

func (w *watch) wants(event queue.Event) bool {
	if w.only == nil || event.Root != w.only.Root {
		return w.only == nil
	}
	return !w.only.IsMember() || event.State == 0 || queue.MemberID(event.Root, event.Index) == w.only.GetId()
}

func (w *watch) tell(ctx context.Context, event queue.Event) error {
	message := &jobv1.WatchJobsResponse{Id: queue.MemberID(event.Root, event.Index), State: event.State, Attempt: event.Attempt, Removed: event.State == 0}
	asArray := event.Index != nil && !w.members
	if asArray {
		message.Id = event.Root
	}
	job, err := w.Scheduler.Queue.Find(message.GetId(), "")
	if err == nil {
		err = w.Scheduler.Queue.Detail(&job)
	}
	gone := errors.Is(err, queue.ErrNotFound)
	switch {
	case err != nil && !gone:
		return err
	case asArray && (gone || job.State().Final()): // its own change is yet to be told
		return nil
	case asArray:
		message.State, message.Attempt = job.GetStatus().GetState(), job.Attempt()
	}
	if !gone {
		message.Job = w.show(ctx, job)
	}
	return w.send(message)
}
