package slurm

import (
	"context"
	"slices"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const (
	pageSize = 1000
	// mostAtOnce bounds the calls that are made side by side.
	mostAtOnce = 8
)

var (
	runningStates = []jobv1.JobState{jobv1.JobState_JOB_STATE_CREATED, jobv1.JobState_JOB_STATE_STARTED, jobv1.JobState_JOB_STATE_STOPPING}
	queuedState   = []jobv1.JobState{jobv1.JobState_JOB_STATE_QUEUED}
	finalStates   = []jobv1.JobState{jobv1.JobState_JOB_STATE_STOPPED, jobv1.JobState_JOB_STATE_FAILED}
)

// finder reads the jobs that some criteria choose.
//
// That takes several calls, between which a job may move on. So the calls follow a job's own way, from queued to
// removed, and of two sightings the later counts.
type finder struct {
	*server
	criteria
}

// jobs returns the plain jobs and arrays that may have an entry which passes, and the members that ids name.
func (f finder) jobs(ctx context.Context) ([]*jobv1.Job, error) {
	var jobs []*jobv1.Job
	var err error
	if len(f.ids) > 0 {
		jobs, err = sideBySide(f.ids, func(id jobID) ([]*jobv1.Job, error) { return f.lookUp(ctx, id) })
	} else {
		jobs, err = f.search(ctx)
	}
	return slices.DeleteFunc(latestOfEach(jobs), func(job *jobv1.Job) bool { return !f.admitsJob(entry{job: job}, f.server) }), err
}

// sideBySide joins what a call returns for each of some items, in their order.
func sideBySide[Item, Result any](items []Item, call func(Item) ([]Result, error)) ([]Result, error) {
	results := make([][]Result, len(items))
	var calls errgroup.Group
	calls.SetLimit(mostAtOnce)
	for i, item := range items {
		calls.Go(func() (err error) {
			results[i], err = call(item)
			return err
		})
	}
	err := calls.Wait()
	return slices.Concat(results...), err
}

// latestOfEach keeps only the last of the jobs that have one id.
func latestOfEach(jobs []*jobv1.Job) []*jobv1.Job {
	latest := map[string]*jobv1.Job{}
	for _, job := range jobs {
		latest[job.GetId()] = job
	}
	return slices.DeleteFunc(jobs, func(job *jobv1.Job) bool { return latest[job.GetId()] != job })
}

// job returns the one with an id, or nil if there is none that the caller may see.
func (s *server) job(ctx context.Context, id jobID) (*jobv1.Job, error) {
	job, err := s.Query(ctx, id.reference())
	code := connect.CodeOf(err)
	isOtherJob := (err == nil && !id.means(job)) || code == connect.CodeInvalidArgument // digits that begin several UUIDs
	if isOtherJob || code == connect.CodeNotFound {
		return nil, nil
	}
	return job, err
}

// lookUp returns the job with an id, or none.
func (f finder) lookUp(ctx context.Context, id jobID) ([]*jobv1.Job, error) {
	job, err := f.job(ctx, id)
	switch {
	case job != nil:
		return []*jobv1.Job{job}, nil
	case err != nil || !f.withRemoved || id.number == 0:
		return nil, err
	}
	request := &jobv1.ListRemovedJobsRequest{Number: id.number}
	if id.index != nil {
		request = &jobv1.ListRemovedJobsRequest{Array: id.number}
	}
	removed, err := f.listRemoved(ctx, request)
	return slices.DeleteFunc(removed, func(job *jobv1.Job) bool { return !id.means(job) }), err
}

// search has the server apply as much of the criteria as it can.
func (f finder) search(ctx context.Context) (jobs []*jobv1.Job, _ error) {
	var owner, account, name string
	switch {
	case len(f.users) != 1:
	case f.isCaller(f.users[0]):
		owner = f.info.GetUser()
	default:
		account = f.users[0]
	}
	if len(f.names) == 1 {
		name = f.names[0]
	}
	// An array that has not ended may have members in any state.
	requests := []*jobv1.ListJobsRequest{{Owner: owner, OwnerOrAccount: account, Name: name, States: slices.Concat(queuedState, runningStates)}}
	since := timestamppb.New(f.endedSince)
	if f.admitsEnded() {
		requests = append(requests, &jobv1.ListJobsRequest{Owner: owner, OwnerOrAccount: account, Name: name, EndedSince: since})
	}
	for _, request := range requests {
		listed, err := f.list(ctx, request)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, listed...)
	}
	if !f.admitsEnded() || !f.withRemoved {
		return jobs, nil
	}
	removed, err := f.listRemoved(ctx, &jobv1.ListRemovedJobsRequest{Owner: owner, Name: name, EndedSince: since})
	return append(jobs, removed...), err
}

func (s *server) list(ctx context.Context, request *jobv1.ListJobsRequest) ([]*jobv1.Job, error) {
	request = proto.CloneOf(request)
	request.PageSize = pageSize
	return allPages(func(token string) (page, error) {
		request.PageToken = token
		return s.ListJobs(ctx, request)
	})
}

func (s *server) listRemoved(ctx context.Context, request *jobv1.ListRemovedJobsRequest) ([]*jobv1.Job, error) {
	request.PageSize = pageSize
	return allPages(func(token string) (page, error) {
		request.PageToken = token
		return s.ListRemovedJobs(ctx, request)
	})
}

type page interface {
	GetJobs() []*jobv1.Job
	GetNextPageToken() string
}

func allPages(read func(token string) (page, error)) (jobs []*jobv1.Job, _ error) {
	for token := ""; ; {
		next, err := read(token)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, next.GetJobs()...)
		token = next.GetNextPageToken()
		if token == "" {
			return jobs, nil
		}
	}
}
