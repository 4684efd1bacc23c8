package schedule

import (
	"errors"
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

// shownRuns is how many of a schedule's runs are remembered, and how many of its other records.
const shownRuns = 100

// These are conditions on records.
var (
	isSubmitted = fmt.Sprintf(`kind = %d`, jobv1.ScheduleRun_KIND_SUBMITTED)
	isNoSkip    = fmt.Sprintf(`kind IN (%d, %d)`, jobv1.ScheduleRun_KIND_SUBMITTED, jobv1.ScheduleRun_KIND_REFUSED)
)

const selectRuns = `SELECT version, record FROM schedule_runs WHERE schedule = $1 AND `

// storedRun is what came of one due time, or of several in a row that made no run.
type storedRun struct {
	*jobv1.ScheduleRun
	version int64
}

// loadRuns returns at most limit of a schedule's records that meet a condition, newest first.
func loadRuns(s *store.Session, e Entry, condition string, limit int) []storedRun {
	return scanRuns(s.Rows(selectRuns+condition+` ORDER BY version DESC LIMIT $2`, e.id, limit))
}

// loadRunsBefore returns all of those that came before a version of the schedule.
func loadRunsBefore(s *store.Session, e Entry, condition string, version int64) []storedRun {
	return scanRuns(s.Rows(selectRuns+condition+` AND version < $2`, e.id, version))
}

func scanRuns(rows iter.Seq[store.Row]) (runs []storedRun) {
	for row := range rows {
		run := storedRun{ScheduleRun: &jobv1.ScheduleRun{}}
		var record []byte
		row.Scan(&run.version, &record)
		if proto.Unmarshal(record, run.ScheduleRun) != nil {
			run.ScheduleRun = &jobv1.ScheduleRun{Message: store.DamagedRecord}
		}
		runs = append(runs, run)
	}
	return runs
}

// record moves a schedule on, and writes what came of its due time. Skips in a row share a record, and so do misses.
func record(tx *store.Tx, e Entry, nextDue time.Time, run *jobv1.ScheduleRun) error {
	if err := moveOn(tx, e, nextDue); err != nil {
		return err
	}
	run = proto.CloneOf(run) // the transaction may be tried again
	run.RecordedAt = timestamppb.New(tx.Now)
	madeNoTry := run.GetKind() == jobv1.ScheduleRun_KIND_SKIPPED || run.GetKind() == jobv1.ScheduleRun_KIND_MISSED
	for _, last := range loadRuns(&tx.Session, e, `TRUE`, 1) {
		if madeNoTry && last.GetKind() == run.GetKind() {
			run.Count += last.GetCount()
			deleteRecord(tx, e, last)
		}
	}
	submitted := run.GetKind() == jobv1.ScheduleRun_KIND_SUBMITTED
	tx.Exec(`INSERT INTO schedule_runs (schedule, version, kind, going, record) VALUES ($1, $2, $3, $4, $5)`,
		e.id, e.version+1, int(run.GetKind()), submitted, tx.Encode(run))

	switch {
	case !submitted:
		forgetOld(tx, e, `NOT `+isSubmitted)
	case e.settings.GetKeep() == 0:
		forgetOld(tx, e, isSubmitted)
	default: // each record is needed until its jobs have been removed
		tx.Exec(`UPDATE schedules SET pruning = 1 WHERE id = $1`, e.id)
	}
	return nil
}

// forgetOld deletes all but the latest of a schedule's records that meet a condition.
func forgetOld(tx *store.Tx, e Entry, condition string) {
	records := `FROM schedule_runs WHERE schedule = $1 AND ` + condition
	tx.Exec(`DELETE `+records+` AND version <= (SELECT version `+records+` ORDER BY version DESC LIMIT 1 OFFSET $2)`, e.id, shownRuns)
}

func deleteRecord(tx *store.Tx, e Entry, run storedRun) {
	tx.Exec(`DELETE FROM schedule_runs WHERE schedule = $1 AND version = $2`, e.id, run.version)
}

// outcomes finds out how the jobs and flows stand that schedules have submitted.
type outcomes struct {
	jobs  *queue.Jobs
	flows *queue.FlowRuns
}

// fill gives a record the status of its job, or its flow's run, unless that has been removed.
func (o outcomes) fill(run *jobv1.ScheduleRun) (err error) {
	switch {
	case run.GetJobId() != "":
		var j queue.Job
		j, err = o.jobs.Get(run.GetJobId())
		run.Status = j.Status
	case run.GetFlowRunNumber() != 0:
		run.FlowRun, err = o.flows.Get(run.GetFlowRunNumber())
	}
	if errors.Is(err, queue.ErrNotFound) || errors.Is(err, queue.ErrNoRun) {
		return nil
	}
	return err
}

// isGoing reports whether a record's job or flow has yet to end.
func (o outcomes) isGoing(run *jobv1.ScheduleRun) (bool, error) {
	err := o.fill(run)
	jobGoes := run.GetStatus() != nil && !job.IsFinal(run.GetStatus().GetState())
	flowGoes := run.GetFlowRun() != nil && run.GetFlowRun().GetEndedAt() == nil
	return jobGoes || flowGoes, err
}

// goingSince returns when a schedule's last run was submitted if that has not ended, and otherwise the zero time.
func (o outcomes) goingSince(s *store.Session, e Entry) (time.Time, error) {
	for _, last := range loadRuns(s, e, isSubmitted, 1) {
		going, err := o.isGoing(last.ScheduleRun)
		if going || err != nil {
			return last.GetRecordedAt().AsTime(), err
		}
	}
	return time.Time{}, s.Err()
}
