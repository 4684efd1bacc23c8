package queue

import (
	"fmt"
	"maps"
	"slices"

	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// dependents tells the jobs that wait for others of those others' starts and endings, during one transaction.
type dependents struct {
	t *txn
	// ended and started have the jobs whose dependents have yet to be told.
	ended   []Job
	started []int64
}

func (d *dependents) add(ended Job) { d.ended = append(d.ended, ended) }

// addStarted takes the seq of a job that has started, or of an array of which no member is queued.
func (d *dependents) addStarted(seq int64) { d.started = append(d.started, seq) }

// releaseStarted frees the jobs that waited only for the starts so far.
func (d *dependents) releaseStarted() {
	const waiting = `dependencies WHERE prior {{inList "$1"}} AND only_start = 1`
	started := d.t.JSON(d.started)
	d.started = nil
	freed := store.Column[int64](&d.t.Session, `SELECT job FROM `+waiting, started)
	if len(freed) == 0 {
		return
	}
	d.t.Exec(`DELETE FROM `+waiting, started)
	d.free(freed)
	d.t.changes++
}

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
		job.Dependency
		prior     int64
		dependent int64
	}
	var broken []edge
	var freed []int64
	const query = `SELECT prior, job, success, failure, only_start FROM dependencies WHERE prior {{inList "$1"}} ORDER BY prior, job`
	for row := range t.Rows(query, t.JSON(slices.Sorted(maps.Keys(ended)))) {
		var e edge
		row.Scan(&e.prior, &e.dependent, &e.MustSucceed, &e.MustFail, &e.OnlyStart)
		switch {
		case e.OnlyStart: // that wait must be ended only once, though the start may have been noted already
			d.addStarted(e.prior)
		case e.Accepts(ended[e.prior].Status):
			freed = append(freed, e.dependent)
		default:
			broken = append(broken, e)
		}
	}
	for _, e := range broken {
		d.fail(t.load(e.dependent), ended[e.prior])
	}
	d.free(freed)
}

// free takes one wait from a job each time that it is listed.
func (d *dependents) free(seqs []int64) {
	if len(seqs) == 0 {
		return
	}
	t := d.t
	for _, seq := range seqs {
		t.Exec(`UPDATE jobs SET waits = waits - 1 WHERE seq = $1 AND waits > 0`, seq)
		t.arrays.touch(seq)
	}
	const singletons = `SELECT seq FROM jobs WHERE seq {{inList "$1"}} AND singleton = 1 AND waits = 0 AND state = 6 ORDER BY seq`
	for _, seq := range store.Column[int64](&t.Session, singletons, t.JSON(seqs)) {
		d.awaitNamesake(seq)
	}
	t.groups.touchGroupsOf(seqs)
}

// awaitNamesake has a singleton that waits for nothing else wait for the latest of its owner's earlier jobs which has its
// name and has not ended. Waiting for one at a time keeps a long line of them linear.
//
// It passes over a job that an edit has made wait for the singleton, since the two would wait for each other for ever.
func (d *dependents) awaitNamesake(seq int64) {
	const query = `WITH RECURSIVE waiting (seq) AS (
			SELECT CAST($1 AS {{int}})
			UNION SELECT d.job FROM waiting {{joinInOrder}} jobs w ON w.seq = waiting.seq
				{{joinInOrder}} dependencies d ON d.prior >= w.seq AND d.prior <= w.seq + w.size)
		SELECT seq FROM jobs {{indexedBy "jobs_named"}}
		WHERE owner = $2 AND job_name = $3 AND job_name != '' AND ended_at = 0 AND seq < $1 AND seq NOT IN (SELECT seq FROM waiting)
		ORDER BY seq DESC LIMIT 1`
	t := d.t
	var owner, name string
	var namesake int64
	t.Get(`SELECT owner, job_name FROM jobs WHERE seq = $1`, seq).Scan(&owner, &name)
	if t.Get(query, seq, owner, name).Scan(&namesake) {
		t.Exec(`INSERT INTO dependencies (prior, job, success, files) VALUES ($1, $2, 0, 0)`, namesake, seq)
		t.Exec(`UPDATE jobs SET waits = 1 WHERE seq = $1`, seq)
	}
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

// fail ends a waiting job, or all the members of a waiting array, because another job did not end as it had to.
func (d *dependents) fail(j, prior Job) {
	status := d.t.ending(job.Failed, job.DependencyFailed, fmt.Sprintf("did not run, since job %s %s", prior.ID, describeSuccess(prior)))
	switch {
	case j.IsArray():
		d.t.arrays.endQueuedMembers(j, status, didNotSucceed)
		d.t.arrays.touch(j.seq)
	case !j.Ended():
		d.t.move(&j, status)
	}
}

func describeSuccess(ended Job) string {
	if ended.Status.GetSucceeded() {
		return "succeeded"
	}
	return "did not succeed"
}
