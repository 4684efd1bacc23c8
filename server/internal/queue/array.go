package queue

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// These are the values of jobs.failed. An array's outcome is that of a member with the lowest.
const (
	didNotSucceed = 1
	givenUpOn     = 2
)

// Member is what sets one of an array's members apart.
type Member struct {
	Index int64
	Item  string // if it is empty, the index stands in
}

// Value returns its item, or else its index.
func (m Member) Value() string { return cmp.Or(m.Item, strconv.FormatInt(m.Index, 10)) }

// membersAtOnce bounds the memory that one statement's members take.
const membersAtOnce = 1024

func (t *txn) insertMembers(seq int64, order Order) {
	array := order.Request.GetArray()
	t.Exec(`INSERT INTO arrays (job, free, tolerance) VALUES ($1, $2, $3)`, seq, array.GetParallel(), array.GetMaxFailures())
	for first := 0; first < len(order.Members); first += membersAtOnce {
		var some [][3]any
		for i, m := range order.Members[first:min(first+membersAtOnce, len(order.Members))] {
			some = append(some, [...]any{first + i + 1, m.Index, m.Item})
		}
		t.Exec(`INSERT INTO jobs (seq, root, idx, item, owner, pool, created_at, priority, millicpus, memory, gpus, reserves, needs, waits)
			SELECT seq + CAST(m.value ->> 0 AS {{int}}), seq, CAST(m.value ->> 1 AS {{int}}), m.value ->> 2, owner, pool, created_at, priority, millicpus, memory, gpus, reserves, needs, 1
			FROM jobs, {{jsonElements "$2" "m"}} WHERE seq = $1`, seq, t.JSON(some))
	}
	t.advanceArray(seq)
}

// Members returns all of an array's, or only those that have ended without success.
func (q *Queue) Members(array Job, failedOnly bool) (members []Member, _ error) {
	read := q.Store.Read()
	for row := range read.Rows(`SELECT idx, item FROM jobs WHERE seq > $1 AND seq <= $2 AND failed >= $3 ORDER BY seq`, array.seq, array.last(), failedOnly) {
		var m Member
		row.Scan(&m.Index, &m.Item)
		members = append(members, m)
	}
	return members, read.Err()
}

// ArrayUsage returns what the members of an array that have ended have consumed, or nil if nothing is known.
func (q *Queue) ArrayUsage(array Job) (*jobv1.Usage, error) {
	read := q.Store.Read()
	return store.ReadArrayUsage(read, array.seq), read.Err()
}

// countMember tells an array that a member has entered or left the queue, or has ended.
func (t *txn) countMember(m Job, from jobv1.JobState) {
	final, succeeded := m.State().Final(), m.GetStatus().GetSucceeded()
	makesWay := m.wasLetGo && (final || m.waits > 0)
	counts := t.array(m.root)
	counts.running += one(m.Running()) - one(isRunning(from))
	counts.succeeded, counts.failed, counts.free = counts.succeeded+one(succeeded), counts.failed+one(final && !succeeded), counts.free+one(makesWay)
	if usage := m.GetStatus().GetUsage(); final && usage != nil {
		counts.usage = cmp.Or(counts.usage, &store.ArrayUsage{})
		counts.usage.Add(usage)
	}
}

// noteFallback makes an array's status tell of the first fallback among its members.
func (t *txn) noteFallback(seq int64, member *jobv1.JobStatus) {
	if array := loadJob(&t.Session, seq); array.GetStatus() != nil && array.GetStatus().GetFallback() == "" {
		status := array.GetStatus()
		status.Runtime, status.Fallback, status.Array = member.GetRuntime(), member.GetFallback(), nil
		t.Exec(`UPDATE jobs SET status = $2 WHERE seq = $1`, seq, t.Encode(status))
	}
}

// maxArrayKilled bounds the killed processes that an array's status names.
const maxArrayKilled = 10

// noteKilled makes an array's status name what had to be killed in a member. It names each command once.
func (t *txn) noteKilled(seq int64, member *jobv1.JobStatus) {
	status := loadJob(&t.Session, seq).GetStatus()
	known := len(status.GetKilled())
	for _, process := range member.GetKilled() {
		isNamed := slices.ContainsFunc(status.GetKilled(), func(other *jobv1.KilledProcess) bool {
			return other.GetCommand() == process.GetCommand() && other.GetWorking() == process.GetWorking()
		})
		if !isNamed && (len(status.GetKilled()) < maxArrayKilled || process.GetWorking() && !hasWorking(status.GetKilled())) {
			status.Killed = append(status.Killed, &jobv1.KilledProcess{Command: process.GetCommand(), Working: process.GetWorking()})
		}
	}
	if len(status.GetKilled()) > known {
		status.Array = nil
		t.Exec(`UPDATE jobs SET status = $2 WHERE seq = $1`, seq, t.Encode(status))
	}
}

func hasWorking(killed []*jobv1.KilledProcess) bool {
	return slices.ContainsFunc(killed, (*jobv1.KilledProcess).GetWorking)
}

func (t *txn) gaveUp(array int64) (yes bool) {
	t.Get(`SELECT tolerance > 0 AND failed + $2 >= tolerance FROM arrays WHERE job = $1`, array, t.array(array).failed).Scan(&yes)
	return yes
}

// advanceArray does what an array's counts now call for. For any other job it does nothing.
func (t *txn) advanceArray(seq int64) {
	var state jobv1.JobState
	var size, free, tolerance, running, ended, failures int
	var waiting bool
	if !t.Get(`SELECT state, size, waits > 0 OR due > 0, free, tolerance, running, succeeded + a.failed, a.failed FROM arrays a JOIN jobs ON seq = job WHERE job = $1`, seq).
		Scan(&state, &size, &waiting, &free, &tolerance, &running, &ended, &failures) || worker.State(state).Final() {
		return
	}
	if running > 0 && state == queued {
		array := loadJob(&t.Session, seq)
		t.move(&array, &jobv1.JobStatus{State: started, StartedAt: timestamppb.New(t.now)})
	}
	switch {
	case ended == size:
		t.concludeArray(loadJob(&t.Session, seq))
	case ended+running == size:
	case tolerance > 0 && failures >= tolerance:
		t.endQueuedMembers(loadJob(&t.Session, seq), t.cancelled(fmt.Sprintf("%s, since its array gave up after %d failed", stoppedInQueue, tolerance)), givenUpOn)
		t.advanceArray(seq)
	case free > 0 && !waiting:
		count := t.Count(`UPDATE jobs SET waits = 0 WHERE seq IN (SELECT seq FROM jobs {{indexedBy "members_held"}}
			WHERE idx IS NOT NULL AND waits > 0 AND due = 0 AND seq > $1 AND seq <= $2 ORDER BY seq LIMIT $3)`, seq, seq+int64(size), free)
		t.Exec(`UPDATE arrays SET free = free - $2 WHERE job = $1`, seq, count)
	}
}

func (t *txn) concludeArray(array Job) {
	counts, first := array.GetStatus().GetArray(), array.seq+1
	if counts.GetFailed() > 0 {
		t.Get(`SELECT seq FROM jobs WHERE seq > $1 AND seq <= $2 AND failed > 0 ORDER BY failed, seq LIMIT 1`, array.seq, array.last()).Scan(&first)
	}
	member := loadJob(&t.Session, first)
	outcome := member.GetStatus()
	status := &jobv1.JobStatus{
		State: outcome.GetState(), ExitCode: outcome.ExitCode, Reason: outcome.GetReason(), Signal: outcome.GetSignal(), StartFailure: outcome.GetStartFailure(),
		Succeeded: counts.GetFailed() == 0, Hints: outcome.GetHints(), StartedAt: array.GetStatus().GetStartedAt(), EndedAt: timestamppb.New(t.now),
		Message: fmt.Sprintf("%d of %d members succeeded", counts.GetSucceeded(), counts.GetSize()),
		Usage:   store.ReadArrayUsage(&t.Session, array.seq),
	}
	if !status.GetSucceeded() {
		status.Message += fmt.Sprintf("; member %d: %s", member.GetIndex(), outcome.GetMessage())
	}
	t.move(&array, status)
}

// endQueuedMembers is move for all of them at once. The array must then be advanced.
func (t *txn) endQueuedMembers(array Job, status *jobv1.JobStatus, failure int) {
	const theQueued = ` seq > $1 AND seq <= $2 AND state = 6`
	for row := range t.Rows(`SELECT DISTINCT seq, idx FROM dependencies {{joinInOrder}} jobs ON seq = prior WHERE prior > $1 AND prior <= $2 AND state = 6`, array.seq, array.last()) {
		var seq, index int64
		row.Scan(&seq, &index)
		t.ended = append(t.ended, ending{seq: seq, id: MemberID(array.Root, &index)})
	}
	t.Exec(`INSERT INTO events SELECT `+lastEvent+` + ROW_NUMBER() OVER (ORDER BY seq), $3, idx, owner, $4, attempt FROM jobs WHERE`+theQueued,
		array.seq, array.last(), array.Root, status.GetState())
	count := t.Count(`UPDATE jobs SET state = $3, status = $4, failed = $5, ended_at = $6, waits = 0, due = 0 WHERE`+theQueued,
		array.seq, array.last(), status.GetState(), t.Encode(status), failure, t.now.UnixNano())
	t.Exec(`UPDATE arrays SET failed = failed + $2 WHERE job = $1`, array.seq, count)
	t.count(array, -int(count), 0)
	t.After(func() { t.Metrics.Ended(array.pool, status, int(count)) })
	t.changed(array.Root)
}

func (t *txn) stopArray(array Job, grace time.Duration) {
	t.endQueuedMembers(array, t.cancelled(stoppedInQueue), didNotSucceed)
	if array.GetStatus().GetState() == started && array.GetStatus().GetArray().GetRunning() > 0 {
		t.move(&array, &jobv1.JobStatus{State: stopping, StartedAt: array.GetStatus().GetStartedAt()})
	}
	t.advanceArray(array.seq)
	for _, seq := range store.Column[int64](&t.Session, selectRunning+` AND seq > $1 AND seq <= $2`, array.seq, array.last()) {
		t.stop(loadJob(&t.Session, seq), grace)
	}
}
