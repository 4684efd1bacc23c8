package queue

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jobd/jobd/server/internal/job"
)

// dependents tells the jobs that wait for others of those others' endings, during one transaction.
type dependents struct {
	t *txn
	// ended has the jobs whose dependents have yet to be told.
	ended []Job
}

func (d *dependents) add(ended Job) { d.ended = append(d.ended, ended) }

// release frees or fails the dependents of the jobs that have ended so far. That may end more jobs.
func (d *dependents) release() {
	t := d.t
	ended := map[int64]Job{}
	for _, j := range d.ended {
		ended[j.seq] = j
	}
	d.forgetOwnDependencies()
	d.ended = nil

	type edge struct {
		dependency  int64 // the column prior
		dependent   int64
		mustSucceed bool
	}
	var broken, met []edge
	const query = `SELECT prior, job, success FROM dependencies WHERE prior {{inList "$1"}} ORDER BY prior, job`
	for row := range t.Rows(query, t.JSON(slices.Sorted(maps.Keys(ended)))) {
		var e edge
		row.Scan(&e.dependency, &e.dependent, &e.mustSucceed)
		if e.mustSucceed && !ended[e.dependency].Status.GetSucceeded() {
			broken = append(broken, e)
		} else {
			met = append(met, e)
		}
	}
	for _, e := range broken {
		d.fail(t.load(e.dependent), ended[e.dependency].ID)
	}
	var freed []int64
	for _, e := range met {
		freed = append(freed, e.dependent)
		t.Exec(`UPDATE jobs SET waits = waits - 1 WHERE seq = $1 AND waits > 0`, e.dependent)
		t.arrays.touch(e.dependent)
	}
	t.groups.touchGroupsOf(freed)
}

// forgetOwnDependencies lets the jobs be removed that the ended ones waited for.
func (d *dependents) forgetOwnDependencies() {
	finished := []int64{}
	for _, j := range d.ended {
		if j.Status.GetReason() != job.Checkpointed {
			finished = append(finished, j.seq)
			continue
		}
		// A restore needs the files that the job read, but not the checkpoint that it was itself restored from.
		d.t.Exec(`DELETE FROM dependencies WHERE job = $1
			AND (files = 0 OR prior IN (SELECT seq FROM jobs JOIN requests r ON id = restores WHERE r.job = $1))`, j.seq)
	}
	d.t.Exec(`DELETE FROM dependencies WHERE job {{inList "$1"}}`, d.t.JSON(finished))
}

// fail ends a waiting job, or all the members of a waiting array, because another job did not succeed.
func (d *dependents) fail(j Job, priorID string) {
	status := d.t.ending(job.Failed, job.DependencyFailed, fmt.Sprintf("did not run, since job %s did not succeed", priorID))
	switch {
	case j.IsArray():
		d.t.arrays.endQueuedMembers(j, status, didNotSucceed)
		d.t.arrays.touch(j.seq)
	case !j.Ended():
		d.t.move(&j, status)
	}
}
