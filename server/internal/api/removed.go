package api

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

// removedToken is the format of a page token, which holds a [queue.RemovedPlace].
const removedToken = "%d.%d"

func (h *ledgerHandler) ListRemovedJobs(ctx context.Context, request *jobv1.ListRemovedJobsRequest) (*jobv1.ListRemovedJobsResponse, error) {
	filter, err := parseRemovedFilter(ctx, request)
	if err != nil {
		return nil, err
	}
	page := &jobv1.ListRemovedJobsResponse{}
	reach := callerOf(ctx).Reach()
	if reach != "" && filter.Owner != reach {
		return page, nil
	}

	count := min(int(cmp.Or(request.GetPageSize(), defaultPageSize)), maxPageSize)
	var jobs []queue.RemovedJob
	switch {
	case request.GetArray() != 0:
		jobs, err = h.removed.Members(request.GetArray(), reach, filter.After, count+1)
	case request.GetNumber() != 0:
		jobs, err = h.removed.Find(request.GetNumber(), filter.Owner)
	default:
		jobs, err = h.removed.List(ctx, filter, count+1)
	}
	bytes := 0
	for i, removed := range jobs {
		if i == count || bytes > maxPageBytes {
			page.NextPageToken = fmt.Sprintf(removedToken, jobs[i-1].Place.EndedAt, jobs[i-1].Place.Seq)
			break
		}
		page.Jobs = append(page.Jobs, removed.Job)
		bytes += proto.Size(removed.Job)
	}
	return page, err
}

func parseRemovedFilter(ctx context.Context, request *jobv1.ListRemovedJobsRequest) (queue.RemovedFilter, error) {
	filter := queue.RemovedFilter{
		Owner: cmp.Or(request.GetOwner(), callerOf(ctx).Reach()),
		Name:  store.StoredName(request.GetName()),
	}
	if request.GetEndedSince() != nil {
		filter.EndedSince = request.GetEndedSince().AsTime()
	}
	_, err := fmt.Sscanf(cmp.Or(request.GetPageToken(), "0.0"), removedToken, &filter.After.EndedAt, &filter.After.Seq)
	if err != nil || request.GetPageSize() < 0 {
		return filter, invalid(badPage)
	}
	return filter, nil
}
