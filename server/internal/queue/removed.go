package queue

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// These are about how many bytes the rows of a removed job and of one member take, besides the job's summary.
const (
	removedJobBytes    = 100
	removedMemberBytes = 200
)

// keptRemovedBytes bounds what is kept of one owner's removed jobs. Past it, those that were removed first are forgotten.
// A test lowers it.
var keptRemovedBytes int64 = 256 << 20

// Removed reads what is kept of the jobs that have been removed.
type Removed struct{ core *core }

// RemovedFilter selects removed jobs. Each field that is set narrows it.
type RemovedFilter struct {
	Owner      string
	Name       string
	EndedSince time.Time
	// After is the place of the last job of an earlier page.
	After RemovedPlace
}

// RemovedPlace is where a list of removed jobs goes on. Among an array's members only Seq counts.
type RemovedPlace struct{ EndedAt, Seq int64 }

// RemovedJob is a plain job, an array or a member that has been removed.
type RemovedJob struct {
	*jobv1.Job
	Place RemovedPlace
}

// rememberJob stores the summary of a plain job or an array that is being hidden. It has nothing of the command or the variables.
// A job that was to be removed from the start leaves none.
func rememberJob(t *txn, j Job) {
	var data []byte
	var name string
	t.Get(`SELECT request, name FROM requests WHERE job = $1`, j.seq).Scan(&data, &name)
	request := &jobv1.RunJobRequest{}
	_ = proto.Unmarshal(data, request) // a damaged job can be removed too
	if request.GetRemoveAfter().AsDuration() > 0 {
		return
	}
	summary := Details{Job: j, Spec: job.Spec{Request: &jobv1.RunJobRequest{
		Name:     request.GetName(),
		Pool:     j.Pool,
		Labels:   request.GetLabels(),
		RunAs:    request.GetRunAs(),
		Limits:   request.GetLimits(),
		Timeout:  request.GetTimeout(),
		Gpus:     request.GetGpus(),
		Priority: request.GetPriority(),
	}}}.Proto()
	if j.Options.HereAs != "" {
		summary.Request.Here = &jobv1.Here{}
	}
	encoded := t.Encode(summary)
	var total int64
	t.Get(`SELECT COALESCE(MAX(total), 0) FROM removed_jobs WHERE owner = $1`, j.Owner).Scan(&total)
	total += int64(len(encoded)+len(name)) + removedJobBytes + removedMemberBytes*(j.lastSeq()-j.seq)
	t.Exec(`INSERT INTO removed_jobs (seq, number, size, numbered, owner, name, ended_at, total, summary)
		SELECT seq, number, size, $2, owner, $3, ended_at, $4, $5 FROM jobs WHERE seq = $1`, j.seq, j.Options.Numbered, name, total, encoded)
	if total > keptRemovedBytes {
		forgetRemoved(t, j.Owner, total-keptRemovedBytes)
	}
}

// forgetRemoved deletes an owner's removed jobs up to some total.
func forgetRemoved(t *txn, owner string, total int64) {
	const oldest = `removed_jobs WHERE owner = $1 AND total <= $2`
	for _, seq := range store.Column[int64](&t.Session, `SELECT seq FROM `+oldest+` AND size > 0`, owner, total) {
		t.Exec(`DELETE FROM removed_members WHERE seq > $1 AND seq <= (SELECT seq + size FROM removed_jobs WHERE seq = $1)`, seq)
	}
	t.Exec(`DELETE FROM `+oldest, owner, total)
}

// rememberMembers keeps the outcomes of an array's members, from one seq to another, whose rows are about to be deleted.
func rememberMembers(tx *store.Tx, array, first, last int64) {
	tx.Exec(`INSERT INTO removed_members (seq, idx, state, attempt, node, status)
		SELECT seq, idx, state, attempt, node, status FROM jobs WHERE seq >= $1 AND seq <= $2 AND root = $3 AND idx IS NOT NULL
			AND EXISTS (SELECT 1 FROM removed_jobs WHERE seq = $3)`, first, last, array)
}

// List returns at most limit plain jobs and arrays, the last to end first.
func (r *Removed) List(ctx context.Context, f RemovedFilter, limit int) ([]RemovedJob, error) {
	where := &conditions{}
	where.add("ended_at >= ?", max(0, nanoseconds(f.EndedSince)))
	if f.After != (RemovedPlace{}) {
		where.add("(ended_at, seq) < (?, ?)", f.After.EndedAt, f.After.Seq)
	}
	if f.Owner != "" {
		where.add("owner = ?", f.Owner)
	}
	if f.Name != "" {
		where.add("name = ?", f.Name)
	}
	query := fmt.Sprintf(`SELECT ended_at, seq, summary FROM removed_jobs WHERE %s ORDER BY ended_at DESC, seq DESC LIMIT %d`,
		strings.Join(where.all, " AND "), limit)

	s := r.core.Store.Read()
	var jobs []RemovedJob
	for row := range s.Search(ctx, query, where.args...) {
		jobs = append(jobs, scanRemoved(s, row))
	}
	return jobs, s.Err()
}

// scanRemoved reads the columns ended_at, seq and summary, and any further ones into more. It returns no Job if there is no row.
func scanRemoved(s *store.Session, row store.Row, more ...any) RemovedJob {
	var removed RemovedJob
	var summary []byte
	if row.Scan(append([]any{&removed.Place.EndedAt, &removed.Place.Seq, &summary}, more...)...) {
		removed.Job = &jobv1.Job{}
		s.Fail(proto.Unmarshal(summary, removed.Job))
	}
	return removed
}

// Find returns the job or member that had a number, if there is one. Unless owner is empty, it must be theirs.
func (r *Removed) Find(number int64, owner string) ([]RemovedJob, error) {
	s := r.core.Store.Read()
	root, numbered := findRemoved(s, number, owner)
	offset := number - root.GetNumber()
	switch {
	case root.Job == nil:
		return nil, s.Err()
	case offset == 0:
		return []RemovedJob{root}, s.Err()
	case !numbered || offset > int64(root.GetStatus().GetArray().GetSize()):
		return nil, s.Err()
	}
	return loadRemovedMembers(s, root, numbered, root.Place.Seq+offset-1, 1), s.Err()
}

// Members returns at most limit members of the array that had a number, by index.
func (r *Removed) Members(number int64, owner string, after RemovedPlace, limit int) ([]RemovedJob, error) {
	s := r.core.Store.Read()
	array, numbered := findRemoved(s, number, owner)
	if array.GetNumber() != number {
		return nil, s.Err()
	}
	return loadRemovedMembers(s, array, numbered, max(array.Place.Seq, after.Seq), limit), s.Err()
}

// findRemoved returns the removed job with the highest number up to one, and whether its members have numbers.
func findRemoved(s *store.Session, number int64, owner string) (_ RemovedJob, numbered bool) {
	row := s.Get(`SELECT ended_at, seq, summary, numbered FROM removed_jobs
		WHERE number = (SELECT MAX(number) FROM removed_jobs WHERE number <= $1) AND $2 IN ('', owner)`, number, owner)
	removed := scanRemoved(s, row, &numbered)
	return removed, numbered
}

// loadRemovedMembers also finds the members that have yet to be purged.
func loadRemovedMembers(s *store.Session, array RemovedJob, numbered bool, after int64, limit int) []RemovedJob {
	const query = `SELECT seq, idx, state, attempt, node, status FROM removed_members WHERE seq > $1 AND seq <= $2
		UNION ALL SELECT seq, idx, state, attempt, node, status FROM jobs WHERE seq > $1 AND seq <= $2 AND root = $3 ORDER BY 1`
	last := min(after+int64(limit), array.Place.Seq+int64(array.GetStatus().GetArray().GetSize()))
	var members []RemovedJob
	for row := range s.Rows(query, after, last, array.Place.Seq) {
		var seq, index int64
		var state job.State
		var attempt int32
		var node string
		var status []byte
		row.Scan(&seq, &index, &state, &attempt, &node, &status)

		member := proto.CloneOf(array.Job)
		member.Id = job.MemberID(array.GetId(), &index)
		member.Index = &index
		if numbered {
			member.MemberNumber = array.GetNumber() + seq - array.Place.Seq
		}
		if proto.Unmarshal(status, member.GetStatus()) != nil {
			member.Status = &job.Status{Message: store.DamagedRecord}
		}
		member.Status.State = state
		member.Status.Attempt = attempt
		member.Status.Node = node
		members = append(members, RemovedJob{Job: member, Place: RemovedPlace{Seq: seq}})
	}
	return members
}
