package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// Job is a plain job, an array or a member, as it was when it was read. Its request may be a megabyte,
// so unless it is from [Queue.List] or [Queue.Detail] it has only the fields that [brief] keeps.
type Job struct {
	*jobv1.Job
	// Root is the id of its array, or else its own.
	Root string
	// BootID is that of the machine when the job was last claimed.
	BootID string
	// StopGrace is set once it has been asked to stop.
	StopGrace *time.Duration
	// Expected is set by [Queue.Submit] if its turn has come, and another node has been woken for it.
	Expected bool
	// Damage is why the request or status could not be read, if so. They are then nearly empty.
	Damage error

	seq, root int64
	pool      string
	needs     Needs
	claims    int64
	hosted    bool // it counts toward its node's load
	reserve   Amount
	gpus      int
	waits     int
	due       int64
	failures  int32
	unlinked  bool // it is known to wait for no job, and no job for it
	wasLetGo  bool // by its array, when it was read
	partial   bool // it is a retry of only some of an array's members, or a member of one
	member    Member
}

// Member returns a member as its array's order gave it.
func (j Job) Member() Member { return j.member }

// State returns where the job stands.
func (j Job) State() worker.State { return worker.State(j.GetStatus().GetState()) }

// Attempt returns the number of its latest attempt, which may still be queued.
func (j Job) Attempt() int32 { return j.GetStatus().GetAttempt() }

// SameClaim reports whether both are of one claim on one job.
func (j Job) SameClaim(other Job) bool { return j.seq == other.seq && j.claims == other.claims }

// Node returns the one that took its latest attempt, if any did in a cluster.
func (j Job) Node() string { return j.GetStatus().GetNode() }

// IsArray reports whether it has members.
func (j Job) IsArray() bool { return j.GetStatus().GetArray() != nil }

// IsMember reports whether it belongs to an array.
func (j Job) IsMember() bool { return j.seq != j.root }

// Running reports whether it has left the queue and not ended.
func (j Job) Running() bool { return isRunning(j.GetStatus().GetState()) }

func isRunning(state jobv1.JobState) bool { return state >= created && state <= stopping }

// last returns the seq of its last member, or else its own.
func (j Job) last() int64 { return j.seq + int64(j.GetStatus().GetArray().GetSize()) }

// A removed job has no id, so neither it nor its members are found.
const selectJobs = `SELECT j.seq, j.root, r.id, j.idx, j.item, j.size, j.owner, j.pool, j.created_at, j.millicpus, j.memory, j.gpus,
		j.state, j.attempt, j.status, j.waits, j.due, j.failures, j.boot_id, j.stop_grace, j.needs, j.node, j.claims,
		COALESCE(q.retry_of, ''), COALESCE(q.restores, ''), COALESCE(q.partial, 0), q.brief,
		COALESCE(a.running, 0), COALESCE(a.succeeded, 0), COALESCE(a.failed, 0)
	FROM jobs j {{joinInOrder}} jobs r ON r.seq = j.root AND r.id IS NOT NULL
	LEFT JOIN requests q ON q.job = j.root LEFT JOIN arrays a ON a.job = j.seq `

// scanJob takes what to scan any further columns into.
func scanJob(row store.Row, more ...any) (Job, bool) {
	j := Job{Job: &jobv1.Job{Request: &jobv1.RunJobRequest{}, Status: &jobv1.JobStatus{}}}
	var createdAt int64
	var state, attempt int32
	var request, status []byte
	var node string
	counts := &jobv1.ArrayCounts{}
	if !row.Scan(append([]any{&j.seq, &j.root, &j.Root, &j.Index, &j.Item, &counts.Size, &j.Owner, &j.pool, &createdAt, &j.reserve.MilliCPUs, &j.reserve.Memory, &j.gpus,
		&state, &attempt, &status, &j.waits, &j.due, &j.failures, &j.BootID, &j.StopGrace, &j.needs, &node, &j.claims, &j.RetryOf, &j.RestoredFrom, &j.partial, &request,
		&counts.Running, &counts.Succeeded, &counts.Failed}, more...)...) {
		return Job{}, false
	}
	if j.Damage = errors.Join(proto.Unmarshal(request, j.Request), proto.Unmarshal(status, j.Status)); j.Damage != nil {
		j.blankDamaged()
	}
	j.Id, j.CreatedAt, j.Status.State, j.Status.Attempt = MemberID(j.Root, j.Index), timestamp(createdAt), jobv1.JobState(state), attempt
	j.Status.Node, j.hosted = node, j.Running() && j.due == 0 && counts.GetSize() == 0
	j.ReservedCpus, j.ReservedMemoryBytes = j.reserve.CPUs(), j.reserve.Memory
	if counts.GetSize() > 0 {
		counts.Queued, j.Status.Array = counts.GetSize()-counts.GetRunning()-counts.GetSucceeded()-counts.GetFailed(), counts
	} else if j.IsMember() {
		j.wasLetGo = j.waits == 0
		j.member = Member{j.GetIndex(), j.GetItem()}
		j.Item = j.member.Value()
		j.Request.Array = nil
	}
	return j, true
}

func (j *Job) blankDamaged() {
	j.Request = &jobv1.RunJobRequest{Pool: j.pool}
	j.Status.Message = "its record in the database is damaged"
}

func timestamp(nanoseconds int64) *timestamppb.Timestamp {
	return timestamppb.New(time.Unix(0, nanoseconds))
}

// MemberID returns the id of an array's member or, if index is nil, the one that it is given.
func MemberID(id string, index *int64) string {
	if index == nil {
		return id
	}
	return id + "." + strconv.FormatInt(*index, 10)
}

// loadJob returns a job that must exist.
func loadJob(s *store.Session, seq int64) Job {
	j, ok := scanJob(s.Get(selectJobs+`WHERE j.seq = $1`, seq))
	if !ok {
		s.Fail(ErrNotFound)
		return Job{Job: &jobv1.Job{Status: &jobv1.JobStatus{}}}
	}
	return j
}

func loadAll(s *store.Session, clause string, args ...any) (jobs []Job) {
	for row := range s.Rows(selectJobs+clause, args...) {
		if j, ok := scanJob(row); ok {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// Reload returns a job as it is now.
func (q *Queue) Reload(j Job) (Job, error) {
	read := q.Store.Read()
	j = loadJob(read, j.seq)
	return j, read.Err()
}

// current is Reload for a change, which may then be refused without spoiling its transaction.
func (t *txn) current(j Job) (Job, error) {
	if j, ok := scanJob(t.Get(selectJobs+`WHERE j.seq = $1`, j.seq)); ok {
		return j, nil
	}
	return Job{}, fmt.Errorf("%w: %s", ErrNotFound, j.GetId())
}

// Find returns the one job whose id starts with prefix, among owner's or, if that is empty, all.
// The prefix may end in .INDEX, for a member.
func (q *Queue) Find(prefix, owner string) (Job, error) {
	read := q.Store.Read()
	prefix, suffix, isMember := strings.Cut(prefix, ".")
	found := loadAll(read, `WHERE j.id >= $1 AND j.id < $2 AND $3 IN ('', j.owner) ORDER BY j.id LIMIT 2`, prefix, prefix+"~", owner)
	if len(found) > 1 {
		return Job{}, fmt.Errorf("%w %s", ErrAmbiguous, prefix)
	} else if len(found) == 1 && isMember {
		index, err := strconv.ParseInt(suffix, 10, 64)
		if err != nil {
			return Job{}, ErrNotFound
		}
		found = loadAll(read, `WHERE j.root = $1 AND j.idx = $2`, found[0].seq, index)
	}
	if len(found) == 0 {
		return Job{}, cmp.Or(read.Err(), ErrNotFound)
	}
	return found[0], nil
}

// Earlier returns how at most count of a job's attempts ended, oldest first: those before this number.
func (q *Queue) Earlier(j Job, before int32, count int) ([]*jobv1.JobStatus, error) {
	read := q.Store.Read()
	return earlier(read, j, before, count), read.Err()
}

func earlier(s *store.Session, j Job, before int32, count int) (attempts []*jobv1.JobStatus) {
	if before <= 1 {
		return nil
	}
	for row := range s.Rows(`SELECT number, node, status FROM attempts WHERE job = $1 AND number < $2 ORDER BY number DESC LIMIT $3`, j.seq, before, count) {
		var number int32
		var node string
		var data []byte
		status := &jobv1.JobStatus{}
		if row.Scan(&number, &node, &data); proto.Unmarshal(data, status) != nil {
			status = &jobv1.JobStatus{Attempt: number, Message: "its record in the database is damaged"}
		}
		status.Node, attempts = node, append(attempts, status)
	}
	slices.Reverse(attempts)
	return attempts
}

var selectLinkedJobs = strings.Replace(selectJobs, "FROM jobs j",
	", NOT EXISTS (SELECT 1 FROM dependencies WHERE prior = j.seq) AND NOT EXISTS (SELECT 1 FROM dependencies WHERE job = j.seq) FROM jobs j", 1)

const whereListed = `WHERE j.seq {{inList "$1"}}`
