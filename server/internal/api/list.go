package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	maxPageBytes    = 2 << 20 // with one more job, still under gRPC's usual 4 MiB
)

func (s *service) ListJobs(ctx context.Context, request *jobv1.ListJobsRequest) (*jobv1.ListJobsResponse, error) {
	filter, err := s.newFilter(ctx, request)
	if err != nil {
		return nil, err
	}
	cursor, err := s.Scheduler.Queue.Cursor()
	page := &jobv1.ListJobsResponse{Cursor: strconv.FormatInt(cursor, 10)}
	if reach := callerOf(ctx).Reach(); err != nil || reach != "" && filter.Owner != reach {
		return page, err
	}
	var jobs []queue.Job
	count, size := min(int(cmp.Or(request.GetPageSize(), defaultPageSize)), maxPageSize), 0
	err = s.Scheduler.Queue.List(ctx, filter, count+1, func(job queue.Job) bool {
		if len(jobs) == count || size > maxPageBytes {
			page.NextPageToken = strconv.FormatInt(jobs[len(jobs)-1].Position(), 10)
			return false
		}
		jobs, size = append(jobs, job), size+proto.Size(job.Job)
		return true
	})
	for _, job := range jobs {
		page.Jobs = append(page.Jobs, s.show(ctx, job))
	}
	return page, err
}

func (s *service) newFilter(ctx context.Context, request *jobv1.ListJobsRequest) (queue.Filter, error) {
	filter := queue.Filter{
		States: slices.Compact(slices.Sorted(slices.Values(request.GetStates()))), Failed: request.GetFailed(),
		Owner: cmp.Or(request.GetOwner(), callerOf(ctx).Reach()), Pool: strings.ToLower(request.GetPool()), Labels: request.GetLabels(),
		Search: fmt.Sprintf("%.1000s", request.GetSearch()),
	}
	var err error
	if filter.After, err = strconv.ParseInt(cmp.Or(request.GetPageToken(), "0"), 10, 64); err != nil || request.GetPageSize() < 0 {
		return filter, invalid("the page size is negative, or the page token is not from an earlier page")
	} else if slices.ContainsFunc(filter.States, func(state jobv1.JobState) bool { return state == 0 || jobv1.JobState_name[int32(state)] == "" }) {
		return filter, invalid("one of the states is none that a job can have")
	}
	if request.GetSince() != nil {
		filter.Since = request.GetSince().AsTime()
	}
	if request.GetUntil() != nil {
		filter.Until = request.GetUntil().AsTime()
	}
	if request.GetArray() != "" {
		array, err := s.find(ctx, request.GetArray())
		if err != nil {
			return filter, err
		} else if filter.Array = &array; !array.IsArray() {
			return filter, invalid("job %s is not an array, so it has no members to list", array.GetId())
		}
	}
	return filter, policy.CheckLabels(filter.Labels)
}
