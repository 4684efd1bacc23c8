package schedule

import (
	"cmp"
	"context"
	"errors"
	"math"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

// pruner removes the jobs of the runs that are older than those which a schedule keeps. Only runs that have ended count,
// so the last result never goes before there is a newer one.
type pruner struct {
	config   Config
	outcomes outcomes
}

// pruneAll goes on past a schedule that meets an error, and returns the last such error.
func (p pruner) pruneAll(ctx context.Context, owner string) (lastErr error) {
	s := p.config.Store.Read()
	for _, e := range loadEntries(s, `WHERE owner = $1 AND pruning = 1`, owner) {
		lastErr = cmp.Or(p.prune(ctx, e), lastErr)
	}
	return cmp.Or(s.Err(), lastErr)
}

func (p pruner) prune(ctx context.Context, e Entry) error {
	anyGoing, err := p.noteEndings(e)
	if err != nil {
		return err
	}
	s := p.config.Store.Read()
	var old []storedRun
	if keep := e.settings.GetKeep(); keep > 0 {
		ended := isSubmitted + ` AND going = 0`
		var oldestKept int64
		s.Get(`SELECT version FROM schedule_runs WHERE schedule = $1 AND `+ended+` ORDER BY version DESC LIMIT 1 OFFSET $2`, e.id, keep-1).Scan(&oldestKept)
		old = loadRunsBefore(s, e, ended, oldestKept)
	}
	isDone := !anyGoing
	for _, run := range old {
		err := p.remove(ctx, e, run)
		if errors.Is(err, queue.ErrState) { // another job has yet to read its files
			isDone = false
		} else if err != nil {
			return err
		}
	}
	if !isDone || s.Err() != nil {
		return s.Err()
	}
	return p.config.Store.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE schedules SET pruning = 0 WHERE id = $1 AND version = $2`, e.id, e.version)
		return nil
	})
}

// noteEndings marks the runs that have ended since the last look, and reports whether any is still going.
func (p pruner) noteEndings(e Entry) (anyGoing bool, _ error) {
	s := p.config.Store.Read()
	var ended []int64
	for _, run := range loadRunsBefore(s, e, `going = 1`, math.MaxInt64) {
		going, err := p.outcomes.isGoing(run.ScheduleRun)
		if err != nil {
			return false, err
		}
		anyGoing = anyGoing || going
		if !going {
			ended = append(ended, run.version)
		}
	}
	if len(ended) == 0 {
		return anyGoing, s.Err()
	}
	return anyGoing, p.config.Store.Write(func(tx *store.Tx) error {
		tx.Exec(`UPDATE schedule_runs SET going = 0 WHERE schedule = $1 AND version {{inList "$2"}}`, e.id, tx.JSON(ended))
		return nil
	})
}

// remove deletes a run's jobs, and then its record.
func (p pruner) remove(ctx context.Context, e Entry, run storedRun) error {
	ids, err := p.jobsOf(run.ScheduleRun)
	if err != nil {
		return err
	}
	for _, id := range ids {
		j, err := p.config.Jobs.Get(id)
		if err == nil {
			err = p.config.RemoveJob(ctx, j)
		}
		switch {
		case err == nil:
			p.config.Audit.Record(j.Owner, "remove", "job", id, "owner", j.Owner, "schedule", e.settings.GetName())
		case !errors.Is(err, queue.ErrNotFound): // or else a user or another node has removed it
			return err
		}
	}
	return p.config.Store.Write(func(tx *store.Tx) error {
		deleteRecord(tx, e, run)
		return nil
	})
}

func (p pruner) jobsOf(run *jobv1.ScheduleRun) (ids []string, _ error) {
	if run.GetJobId() != "" {
		return []string{run.GetJobId()}, nil
	}
	steps, err := p.config.FlowRuns.Steps(run.GetFlowRunNumber())
	for _, step := range steps {
		ids = append(ids, step.GetJobs()...)
	}
	return ids, err
}
