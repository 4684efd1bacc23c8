package queue

import (
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

// Remains is what an attempt that has ended leaves on its node.
type Remains struct {
	Output int64
	// Unarchived has [Queue.Unsettled] list it.
	Unarchived bool
	// FilesRefused is set if a remote job was lost only because its files could not be taken. Its machine is sound, and
	// another attempt would leave the same files.
	FilesRefused bool
}

type report struct {
	claimed Job
	status  *jobv1.JobStatus
	Remains
}

// Report stores what a claimed attempt has come to. A report that is not news is ignored, and so is
// one of a claim that has been lost.
func (q *Queue) Report(claimed Job, status *jobv1.JobStatus, remains Remains) error {
	return q.write(func(t *txn) error {
		t.reports = append(t.reports, report{claimed, status, remains})
		return nil
	})
}

// takeReports reads all their jobs at once, so that what it writes can be sent as one batch.
func (t *txn) takeReports() {
	if len(t.reports) == 0 {
		return
	}
	var seqs []int64
	for _, r := range t.reports {
		seqs = append(seqs, r.claimed.seq)
	}
	jobs := map[int64]*Job{}
	for row := range t.Rows(selectLinkedJobs+whereListed, t.JSON(seqs)) {
		var unlinked bool
		if j, ok := scanJob(row, &unlinked); ok {
			j.unlinked, jobs[j.seq] = unlinked, &j
		}
	}
	for _, r := range t.reports {
		j, next := jobs[r.claimed.seq], worker.State(r.status.GetState())
		switch {
		case j == nil || !j.Running() || !j.SameClaim(r.claimed) || j.State().CheckTransition(next) != nil:
		case next.Final():
			if t.noteOutput(j.seq, j.Attempt(), r.Output); r.Unarchived {
				t.leaveUnsettled(*j)
			}
			if r.FilesRefused {
				t.move(j, r.status)
			} else {
				t.conclude(*j, r.status)
			}
			delete(jobs, j.seq)
		default:
			t.move(j, r.status)
			t.changes--
		}
	}
}
