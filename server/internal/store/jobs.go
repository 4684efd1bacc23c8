package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

var (
	// ErrNotFound is the error for a job that does not exist.
	ErrNotFound = errors.New("no such job")
	// ErrAmbiguous is the error for a prefix that several ids have.
	ErrAmbiguous = errors.New("more than one job's id starts with")
	// ErrTooMany is the error for a job whose owner has too many queued.
	ErrTooMany = errors.New("too many queued jobs")
	// ErrStale is the error for a change to a job that has moved on since it was read.
	ErrStale = errors.New("the job has changed")
)

// Row is a stored job.
type Row struct {
	*jobv1.Job
	Seq    int64
	BootID string
	// Damage is why the request or status could not be read, if so. They are then nearly empty.
	Damage error
}

const selectRows = `SELECT seq, id, owner, created_at, attempt, state, request, status, boot_id
	FROM jobs JOIN attempts ON job = seq AND number = attempt `

func scanRow(source interface{ Scan(...any) error }) (Row, error) {
	row := Row{Job: &jobv1.Job{Request: &jobv1.RunJobRequest{}, Status: &jobv1.JobStatus{}}}
	var created int64
	var attempt, state int32
	var request, status []byte
	err := source.Scan(&row.Seq, &row.Id, &row.Owner, &created, &attempt, &state, &request, &status, &row.BootID)
	if errors.Is(err, sql.ErrNoRows) {
		return Row{}, ErrNotFound
	} else if err != nil {
		return Row{}, err
	}
	if row.Damage = errors.Join(proto.Unmarshal(request, row.Request), proto.Unmarshal(status, row.Status)); row.Damage != nil {
		row.Request, row.Status.Message = &jobv1.RunJobRequest{}, "its record in the database is damaged"
	}
	row.CreatedAt, row.Status.Attempt, row.Status.State = timestamppb.New(time.Unix(0, created)), attempt, jobv1.JobState(state)
	return row, nil
}

// each calls visit with the rows that a clause selects, until it returns false.
func (s *Store) each(ctx context.Context, visit func(Row) bool, clause string, args ...any) error {
	rows, err := s.reader.QueryContext(ctx, selectRows+clause, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if row, err := scanRow(rows); err != nil || !visit(row) {
			return err
		}
	}
	return rows.Err()
}

// Create stores a new job, unless its owner has maxQueued jobs queued.
func (s *Store) Create(ctx context.Context, job *jobv1.Job, maxQueued int64) error {
	request, err := proto.Marshal(job.GetRequest())
	if err != nil {
		return err
	}
	status, err := proto.Marshal(job.GetStatus())
	if err != nil {
		return err
	}
	return s.admit(ctx, func(ctx context.Context, tx *sql.Tx) error {
		var seq, queued int64
		err := tx.QueryRowContext(ctx, `INSERT INTO owners VALUES ($1, 1) ON CONFLICT (name) DO UPDATE SET queued = queued + 1 RETURNING queued`, job.GetOwner()).Scan(&queued)
		if err != nil {
			return err
		} else if queued > maxQueued {
			return fmt.Errorf("%w: the limit is %d for one user (the server's --max-user-queued)", ErrTooMany, maxQueued)
		}
		err = tx.QueryRowContext(ctx, `INSERT INTO jobs (id, owner, pool, created_at, attempt, state, request) VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING seq`,
			job.GetId(), job.GetOwner(), job.GetRequest().GetPool(), job.GetCreatedAt().AsTime().UnixNano(), job.GetStatus().GetAttempt(), job.GetStatus().GetState(), request).Scan(&seq)
		if err == nil {
			_, err = tx.ExecContext(ctx, `INSERT INTO attempts (job, number, status) VALUES ($1, $2, $3)`, seq, job.GetStatus().GetAttempt(), status)
		}
		return err
	})
}

// Get returns the job with exactly this id.
func (s *Store) Get(ctx context.Context, id string) (Row, error) {
	return scanRow(s.reader.QueryRowContext(ctx, selectRows+`WHERE id = $1`, id))
}

// Find returns the one job whose id starts with prefix, among owner's or, if that is empty, all.
func (s *Store) Find(ctx context.Context, prefix, owner string) (Row, error) {
	var found []Row
	err := s.each(ctx, func(row Row) bool { found = append(found, row); return true },
		`WHERE id >= $1 AND id < $2 AND $3 IN ('', owner) LIMIT 2`, prefix, prefix+"~", owner)
	switch {
	case err != nil:
		return Row{}, err
	case len(found) == 0:
		return Row{}, ErrNotFound
	case len(found) > 1:
		return Row{}, fmt.Errorf("%w %s", ErrAmbiguous, prefix)
	}
	return found[0], nil
}

// List visits owner's jobs, or everyone's if that is empty, newest first, until visit returns
// false. A before other than 0 begins below that Seq.
func (s *Store) List(ctx context.Context, owner string, before int64, visit func(Row) bool) error {
	if before == 0 {
		before = math.MaxInt64
	}
	if owner == "" {
		return s.each(ctx, visit, `WHERE seq < $1 ORDER BY seq DESC`, before)
	}
	return s.each(ctx, visit, `WHERE seq < $1 AND owner = $2 ORDER BY seq DESC`, before, owner)
}

// Active returns the jobs that have left the queue and not ended.
func (s *Store) Active(ctx context.Context) (active []Row, err error) {
	err = s.each(ctx, func(row Row) bool { active = append(active, row); return true }, `WHERE state IN ($1, $2, $3)`,
		jobv1.JobState_JOB_STATE_CREATED, jobv1.JobState_JOB_STATE_STARTED, jobv1.JobState_JOB_STATE_STOPPING)
	return active, err
}

// Claim moves a pool's oldest queued job to CREATED. It returns ErrNotFound if none is queued.
func (s *Store) Claim(ctx context.Context, pool, bootID string) (row Row, err error) {
	err = s.admit(ctx, func(ctx context.Context, tx *sql.Tx) error {
		const queued = jobv1.JobState_JOB_STATE_QUEUED
		if row, err = scanRow(tx.QueryRowContext(ctx, selectRows+`WHERE state = $1 AND pool = $2 ORDER BY seq LIMIT 1`, queued, pool)); err != nil {
			return err
		}
		row.BootID, row.Status.State = bootID, jobv1.JobState_JOB_STATE_CREATED
		if _, err := tx.ExecContext(ctx, `UPDATE attempts SET boot_id = $1 WHERE job = $2 AND number = $3`, bootID, row.Seq, row.Status.GetAttempt()); err != nil {
			return err
		}
		return advance(ctx, tx, row.Id, queued, row.Status)
	})
	return row, err
}

// Advance gives a job a new status, if it is still in the state from and on that status's attempt.
func (s *Store) Advance(ctx context.Context, id string, from jobv1.JobState, to *jobv1.JobStatus) error {
	return s.write(ctx, func(ctx context.Context, tx *sql.Tx) error { return advance(ctx, tx, id, from, to) })
}

func advance(ctx context.Context, tx *sql.Tx, id string, from jobv1.JobState, to *jobv1.JobStatus) error {
	if err := worker.State(from).CheckTransition(worker.State(to.GetState())); err != nil {
		return err
	}
	status, err := proto.Marshal(to)
	if err != nil {
		return err
	}
	var seq int64
	err = tx.QueryRowContext(ctx, `UPDATE jobs SET state = $1 WHERE id = $2 AND state = $3 AND attempt = $4 RETURNING seq`,
		to.GetState(), id, from, to.GetAttempt()).Scan(&seq)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrStale
	} else if err != nil {
		return err
	}
	if from == jobv1.JobState_JOB_STATE_QUEUED {
		if _, err := tx.ExecContext(ctx, `UPDATE owners SET queued = queued - 1 WHERE name = (SELECT owner FROM jobs WHERE seq = $1)`, seq); err != nil {
			return err
		}
	}
	_, err = tx.ExecContext(ctx, `UPDATE attempts SET status = $1 WHERE job = $2 AND number = $3`, status, seq, to.GetAttempt())
	return err
}

// Delete removes a job and its attempts.
func (s *Store) Delete(ctx context.Context, id string) error {
	return s.write(ctx, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `DELETE FROM jobs WHERE id = $1`, id)
		return err
	})
}
