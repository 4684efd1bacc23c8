package main

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

type retryCommand struct {
	IDs    []string    `arg:"" predictor:"job" optional:"" name:"id" help:"The jobs."`
	Failed bool        `help:"Of an array, only the members that failed. With no id, each of your failed jobs that has not been retried or restored."`
	Filter filterFlags `embed:"" group:"Filters, for --failed with no id"`
}

func (retryCommand) Help() string {
	return "It prints the id of each new job, in the order in which the originals were made.\n\nExample:\n\n  jobc retry --failed 3f2a9c1e\n  jobc retry --failed --label team=web --since 1d"
}

func (c *retryCommand) Run(ctx context.Context, s *session) (result error) {
	ids, err := c.choose(ctx, s)
	if err != nil {
		return err
	}
	if len(ids) == 0 {
		notice("no failed job is left to retry")
	}
	for _, id := range oldestFirst(ctx, s, ids) {
		response, err := s.Retry(ctx, &jobv1.RetryJobRequest{Id: id, FailedOnly: c.Failed})
		if err != nil {
			notice("cannot retry %s: %s", shortID(id), describeError(err))
			result = exitCode(ownFailure)
			continue
		}
		if err := s.print(response, response.GetId()); err != nil {
			return err
		}
	}
	return result
}

// choose returns the ids that were given or, with --failed, those of the failed jobs that have not been retried.
func (c *retryCommand) choose(ctx context.Context, s *session) ([]string, error) {
	switch {
	case len(c.IDs) > 0 && !reflect.ValueOf(c.Filter).IsZero():
		return nil, errors.New("give either ids or filters, not both")
	case len(c.IDs) > 0:
		return c.IDs, nil
	case !c.Failed:
		return nil, errors.New("name the jobs to retry, or give --failed for all of yours that failed")
	}
	failed, err := c.Filter.filter(true)
	if err != nil {
		return nil, err
	}
	if c.Filter.Owner == "" {
		info, err := s.GetInfo(ctx, &jobv1.GetInfoRequest{})
		if err != nil {
			return nil, err
		}
		failed.request.Owner = info.GetUser()
	}
	return notYetRetried(ctx, s, failed)
}

// oldestFirst orders ids so that each job is retried after those that it waits for.
func oldestFirst(ctx context.Context, s *session, ids []string) []string {
	if len(ids) < 2 {
		return ids
	}
	created := map[string]time.Time{}
	for _, id := range ids {
		created[id] = firstCreated(ctx, s, id)
	}
	return slices.SortedStableFunc(slices.Values(ids), func(a, b string) int { return created[a].Compare(created[b]) })
}

// firstCreated returns when a job was made or, for a retry, the original that it goes back to.
func firstCreated(ctx context.Context, s *session, id string) (created time.Time) {
	for id != "" {
		response, err := s.QueryJob(ctx, &jobv1.QueryJobRequest{Id: id})
		if err != nil { // the original has been removed, or else the retry meets the same error
			break
		}
		created = response.GetJob().GetCreatedAt().AsTime()
		id = response.GetJob().GetRetryOf()
	}
	return created
}

// notYetRetried returns the ids, oldest first, of the jobs that pass and that no job was made from.
func notYetRetried(ctx context.Context, s *session, failed filter) (ids []string, _ error) {
	// A retry has the owner of its original, and is no older.
	later := &jobv1.ListJobsRequest{Owner: failed.request.GetOwner()}
	for page, err := range failed.pages(ctx, s, 0) {
		if err != nil {
			return nil, err
		}
		for _, job := range page.GetJobs() {
			ids = append(ids, job.GetId())
			later.Since = job.GetCreatedAt()
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	retried := map[string]bool{}
	for page, err := range (filter{request: later}).pages(ctx, s, 0) {
		if err != nil {
			return nil, err
		}
		for _, job := range page.GetJobs() {
			retried[job.GetRetryOf()] = true
			retried[job.GetRestoredFrom()] = true
		}
	}
	slices.Reverse(ids)
	return slices.DeleteFunc(ids, func(id string) bool { return retried[id] }), nil
}
