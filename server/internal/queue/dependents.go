package queue

import (
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// ending is the news of a final job for those that wait for it.
type ending struct {
	seq       int64
	id        string
	succeeded bool
	saved     bool // by a checkpoint
}

func (t *txn) dependencyFailed(id string) *jobv1.JobStatus {
	return &jobv1.JobStatus{
		State: failed, Reason: jobv1.EndReason_END_REASON_DEPENDENCY_FAILED, EndedAt: timestamppb.New(t.now),
		Message: fmt.Sprintf("did not run, since job %s did not succeed", id),
	}
}

// tellDependents does so for the jobs that have ended so far. That may end more.
func (t *txn) tellDependents() {
	priors, seqs, unsaved := map[int64]ending{}, []int64{}, []int64{}
	for _, prior := range t.ended {
		if priors[prior.seq], seqs = prior, append(seqs, prior.seq); !prior.saved {
			unsaved = append(unsaved, prior.seq)
		} else { // a restore needs the files that it read, but not an earlier checkpoint
			t.Exec(`DELETE FROM dependencies WHERE job = $1 AND (files = 0 OR prior IN (SELECT seq FROM jobs JOIN requests r ON id = restores WHERE r.job = $1))`, prior.seq)
		}
	}
	t.ended = nil
	t.Exec(`DELETE FROM dependencies WHERE job {{inList "$1"}}`, t.JSON(unsaved))
	type edge struct {
		prior, job int64
		success    bool
	}
	var doomed, freed []edge
	for row := range t.Rows(`SELECT prior, job, success FROM dependencies WHERE prior {{inList "$1"}} ORDER BY prior, job`, t.JSON(seqs)) {
		var e edge
		if row.Scan(&e.prior, &e.job, &e.success); e.success && !priors[e.prior].succeeded {
			doomed = append(doomed, e)
		} else {
			freed = append(freed, e)
		}
	}
	for _, e := range doomed {
		t.abandon(loadJob(&t.Session, e.job), t.dependencyFailed(priors[e.prior].id))
	}
	for _, e := range freed {
		t.Exec(`UPDATE jobs SET waits = waits - 1 WHERE seq = $1 AND waits > 0`, e.job)
		t.array(e.job)
	}
}

// abandon ends a job that is still waiting, or all the members of such an array.
func (t *txn) abandon(j Job, status *jobv1.JobStatus) {
	if j.IsArray() {
		t.endQueuedMembers(j, status, didNotSucceed)
		t.array(j.seq)
	} else if !j.State().Final() {
		t.move(&j, status)
	}
}

// Read reports whether a job that has not ended is to read the files of this one.
func (q *Queue) Read(j Job) (bool, error) {
	read := q.Store.Read()
	return read.Get(`SELECT 1 FROM dependencies WHERE prior = $1 AND files = 1`, j.seq).Scan(new(int)), read.Err()
}
