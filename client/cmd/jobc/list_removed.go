package main

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// listRemoved answers a request for a page of jobs from those that have been removed.
func listRemoved(ctx context.Context, s *session, request *jobv1.ListJobsRequest) (*jobv1.ListJobsResponse, error) {
	array, err := strconv.ParseInt(cmp.Or(request.GetArray(), "0"), 10, 64)
	if err != nil {
		return nil, errors.New("with --removed, name an array by its number")
	}
	taken := &jobv1.ListJobsRequest{PageSize: request.GetPageSize(), PageToken: request.GetPageToken(), Array: request.GetArray()}
	if array == 0 {
		taken.Owner = request.GetOwner()
		taken.Name = request.GetName()
		taken.EndedSince = request.GetEndedSince()
	}
	if !proto.Equal(taken, request) {
		return nil, errors.New("--removed takes either an array's number or the filters --owner, --name and --ended-since")
	}
	page, err := s.ListRemovedJobs(ctx, &jobv1.ListRemovedJobsRequest{
		PageSize:   taken.GetPageSize(),
		PageToken:  taken.GetPageToken(),
		Owner:      taken.GetOwner(),
		Name:       taken.GetName(),
		EndedSince: taken.GetEndedSince(),
		Array:      array,
	})
	return &jobv1.ListJobsResponse{Jobs: page.GetJobs(), NextPageToken: page.GetNextPageToken()}, err
}
