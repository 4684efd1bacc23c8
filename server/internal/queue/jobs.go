package queue

import (
	"cmp"
	"context"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// Jobs reads jobs, and waits for them to change.
type Jobs struct{ core *core }

func (js *Jobs) read() *store.Session { return js.core.Store.Read() }

// Get returns the job or member with a whole id.
func (js *Jobs) Get(id string) (Job, error) {
	s := js.read()
	j, ok := findByID(s, id)
	if !ok {
		return Job{}, cmp.Or(s.Err(), ErrNotFound)
	}
	return j, nil
}

// Reload returns a job as it is now.
func (js *Jobs) Reload(j Job) (Job, error) {
	s := js.read()
	j = loadJob(s, j.seq)
	return j, s.Err()
}

// Details adds a job's spec to it.
func (js *Jobs) Details(j Job) (Details, error) {
	s := js.read()
	var stored storedSpec
	if !s.Get(`SELECT `+specColumns+` FROM requests q WHERE job = $1`, j.rootSeq).Scan(stored.columns()...) {
		return Details{}, cmp.Or(s.Err(), ErrNotFound)
	}
	return stored.details(j), nil
}

// Earlier returns how a job's attempts before its latest ended: the last count of them, oldest first.
func (js *Jobs) Earlier(j Job, count int) ([]*job.Status, error) {
	s := js.read()
	attempts := loadAttempts(s, j, j.Attempt(), count)
	return attempts, s.Err()
}

// AttemptStatus returns the status of one of a job's attempts.
func (js *Jobs) AttemptStatus(j Job, number int32) (*job.Status, error) {
	if number >= j.Attempt() {
		return j.Status, nil
	}
	s := js.read()
	attempts := loadAttempts(s, j, number+1, 1)
	if len(attempts) == 0 {
		return nil, cmp.Or(s.Err(), ErrNotFound)
	}
	return attempts[0], nil
}

// Running returns the jobs and members that have left the queue and have not ended: an owner's or, if owner is empty, all.
func (js *Jobs) Running(owner string) ([]Job, error) {
	s := js.read()
	jobs := loadJobs(s, `WHERE j.seq IN (`+selectRunning+` AND $1 IN ('', owner)) ORDER BY j.seq`, owner)
	return jobs, s.Err()
}

// Checkpointed returns the jobs that ended in a checkpoint on this node.
func (js *Jobs) Checkpointed() ([]Job, error) {
	const unsuccessful = `WHERE j.seq IN
		(SELECT seq FROM jobs {{indexedBy "jobs_failed"}} WHERE id IS NOT NULL AND failed > 0 AND node = $1)`
	s := js.read()
	var jobs []Job
	for row := range s.Rows(selectJobs+unsuccessful, js.core.node) {
		j, _ := scanJob(row)
		if j.Status.GetReason() == job.Checkpointed {
			jobs = append(jobs, j)
		}
	}
	return jobs, s.Err()
}

// NodesOf returns the nodes that are running a job, or members of an array.
func (js *Jobs) NodesOf(j Job) ([]string, error) {
	s := js.read()
	names := store.Column[string](s, `SELECT DISTINCT node FROM jobs
		WHERE seq IN (`+selectRunning+` AND seq >= $1 AND seq <= $2) AND node != '' ORDER BY node`, j.seq, j.lastSeq())
	return names, s.Err()
}

// HasReader reports whether another job still needs a job's files.
func (js *Jobs) HasReader(j Job) (bool, error) {
	s := js.read()
	found := s.Exists(`SELECT 1 FROM dependencies WHERE prior = $1 AND files = 1`, j.seq)
	return found, s.Err()
}

// Await returns a job once it is ready. It calls ready after each change of the job, and each [Events.Poke].
func (js *Jobs) Await(ctx context.Context, j Job, ready func(Job) bool) (Job, error) {
	if ready(j) {
		return j, nil
	}
	changed, stop := js.core.jobWatchers.watch(j.Root)
	defer stop()
	for {
		now, err := js.Reload(j)
		if err != nil || ready(now) {
			return now, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return now, ctx.Err()
		}
	}
}

// Wait returns a job once it has ended.
func (js *Jobs) Wait(ctx context.Context, j Job) (Job, error) { return js.Await(ctx, j, Job.Ended) }
