package slurm

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/client/internal/jobstate"
	"github.com/jobd/jobd/client/internal/slurm/notation"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// entries returns those that pass, by id.
func (f finder) entries(ctx context.Context) ([]entry, error) {
	jobs, err := f.jobs(ctx)
	if err != nil {
		return nil, err
	}
	return f.entriesOf(ctx, jobs)
}

// entriesOf is entries for what [finder.jobs] has returned.
func (f finder) entriesOf(ctx context.Context, jobs []*jobv1.Job) ([]entry, error) {
	var entries []entry
	var needMore []*jobv1.Job
	isListed := map[string]bool{}
	for _, job := range jobs {
		isListed[job.GetId()] = true
	}
	for _, job := range jobs {
		switch {
		case job.Index != nil && isListed[arrayOf(job)]:
		case job.GetStatus().GetArray() != nil || job.GetStatus().GetWaitReason() == jobv1.WaitReason_WAIT_REASON_ARRAY:
			needMore = append(needMore, job)
		default:
			entries = append(entries, f.newEntry(job, job.GetStatus()))
		}
	}
	more, err := sideBySide(needMore, func(job *jobv1.Job) ([]entry, error) {
		if job.Index != nil {
			return f.waitingMember(ctx, job)
		}
		return f.expand(ctx, job)
	})
	entries = slices.DeleteFunc(append(entries, more...), func(e entry) bool { return !f.admits(e) })
	slices.SortFunc(entries, compareIDs)
	return entries, err
}

// arrayOf returns the id of a member's array.
func arrayOf(member *jobv1.Job) string {
	array, _, _ := strings.Cut(member.GetId(), ".")
	return array
}

func (s *server) newEntry(job *jobv1.Job, status *jobv1.JobStatus) entry {
	e := entry{job: job, status: status, reason: reasonOf(status)}
	hasRun := status.GetStartedAt() != nil || status.GetReason() == jobv1.EndReason_END_REASON_START_FAILED || e.state() == running
	if hasRun {
		e.node = cmp.Or(status.GetInstance(), status.GetNode(), s.hostname())
	}
	return e
}

// queuedStatus returns the status that an array's queued members have in common.
func queuedStatus(array *jobv1.Job) *jobv1.JobStatus {
	status := array.GetStatus()
	return &jobv1.JobStatus{
		State:            jobv1.JobState_JOB_STATE_QUEUED,
		Attempt:          1,
		WaitReason:       status.GetWaitReason(),
		Waiting:          status.GetWaiting(),
		EstimatedStartAt: status.GetEstimatedStartAt(),
	}
}

// waitingMember returns the entry of a member that its array has yet to let go. It waits for what the array does.
func (f finder) waitingMember(ctx context.Context, member *jobv1.Job) ([]entry, error) {
	array, err := f.Query(ctx, arrayOf(member))
	return []entry{f.newEntry(member, queuedStatus(array))}, err
}

// expand returns an entry for each of an array's members that has left the queue or is held, and one for all the others.
func (f finder) expand(ctx context.Context, array *jobv1.Job) ([]entry, error) {
	members, queued, err := f.readMembers(ctx, array)
	isRemoved := connect.CodeOf(err) == connect.CodeNotFound
	switch {
	case isRemoved && f.withRemoved:
		members, err = f.listRemoved(ctx, &jobv1.ListRemovedJobsRequest{Array: array.GetNumber()})
	case isRemoved:
		return nil, nil
	}
	var entries []entry
	for _, member := range members {
		entries = append(entries, f.newEntry(member, member.GetStatus()))
	}
	if len(queued.queued) > 0 {
		entries = append(entries, queued)
	}
	return entries, err
}

func (f finder) readMembers(ctx context.Context, array *jobv1.Job) (members []*jobv1.Job, queued entry, err error) {
	list := func(states ...[]jobv1.JobState) ([]*jobv1.Job, error) {
		return f.list(ctx, &jobv1.ListJobsRequest{Array: array.GetId(), States: slices.Concat(states...)})
	}
	var ended []jobv1.JobState
	if f.admitsEnded() {
		ended = finalStates
	}
	if jobstate.HasEnded(array.GetStatus()) {
		if ended != nil {
			members, err = list(ended)
		}
		return members, queued, err
	}

	// The running members are read both before and after the queued, since a member can move either way between those.
	before, err := list(runningStates)
	if err != nil {
		return nil, queued, err
	}
	queued, held, err := f.readQueued(ctx, array.GetId())
	if err != nil {
		return nil, queued, err
	}
	after, err := list(runningStates, ended)

	before = slices.DeleteFunc(before, func(member *jobv1.Job) bool {
		_, isQueued := slices.BinarySearch(queued.queued, member.GetIndex())
		return isQueued
	})
	members = latestOfEach(slices.Concat(before, held, after))
	hasOwnEntry := map[int64]bool{}
	for _, member := range members {
		hasOwnEntry[member.GetIndex()] = true
	}
	queued.queued = slices.DeleteFunc(queued.queued, func(index int64) bool { return hasOwnEntry[index] })
	return members, queued, err
}

// readQueued returns the entry of all an array's queued members, and those of them that are held one by one.
func (f finder) readQueued(ctx context.Context, id string) (queued entry, held []*jobv1.Job, _ error) {
	response, err := f.QueryJob(ctx, &jobv1.QueryJobRequest{Id: id, QueuedIndexes: true})
	array := response.GetJob()
	counts := array.GetStatus().GetArray()
	if err != nil || counts.GetQueuedIndexes() == "" {
		return queued, nil, err
	}
	queued = f.newEntry(array, queuedStatus(array))
	queued.queued, err = notation.ParseIndexes(counts.GetQueuedIndexes())
	if err != nil || counts.GetHeld() == 0 {
		return queued, nil, err
	}
	members, err := f.list(ctx, &jobv1.ListJobsRequest{Array: id, States: queuedState})
	return queued, slices.DeleteFunc(members, func(member *jobv1.Job) bool { return !member.GetStatus().GetHeld() }), err
}

// separateMembers gives each queued member an entry of its own.
func separateMembers(entries []entry) (separate []entry) {
	for _, e := range entries {
		if e.queued == nil {
			separate = append(separate, e)
		}
		for index := range slices.Chunk(e.queued, 1) {
			e.queued = index
			separate = append(separate, e)
		}
	}
	return separate
}
