package queue

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

const (
	firstBackoff   = time.Second
	longestBackoff = 5 * time.Minute
	// maxLosses is how many of a job's attempts may be lost. A job that is lost again and again is likely the cause.
	maxLosses = 10
)

var updateJob = &store.Bulk{
	One: `UPDATE jobs SET (state, attempt, status, waits, due, failures, boot_id, failed, ended_at, node, claims) = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) WHERE seq = $1`,
	Many: `UPDATE jobs SET (state, attempt, status, waits, due, failures, boot_id, failed, ended_at, node, claims) = (b, c, d, e, f, g, h, i, j, k, l)
		FROM unnest($1::int8[], $2::int8[], $3::int8[], $4::bytea[], $5::int8[], $6::int8[], $7::int8[], $8::text[], $9::int8[], $10::int8[], $11::text[], $12::int8[])
		m(a, b, c, d, e, f, g, h, i, j, k, l) WHERE seq = a`,
	Keyed: true,
}

// move gives a job a status, stores its other changed fields, and keeps every count in step.
func (t *txn) move(j *Job, status *jobv1.JobStatus) {
	from, to := j.GetStatus().GetState(), status.GetState()
	if t.Fail(worker.State(from).CheckTransition(worker.State(to))) {
		return
	}
	status = proto.CloneOf(status)
	status.Attempt, status.Array = cmp.Or(status.GetAttempt(), j.Attempt()), nil
	if j.IsArray() {
		status.Runtime, status.Fallback = j.GetStatus().GetRuntime(), j.GetStatus().GetFallback()
		status.Killed = j.GetStatus().GetKilled()
	}
	if j.IsMember() && status.GetFallback() != "" {
		t.noteFallback(j.root, status)
	}
	if j.IsMember() && len(status.GetKilled()) > 0 {
		t.noteKilled(j.root, status)
	}
	if j.gpus > 0 && isRunning(from) {
		t.carryGPUs(*j, status)
	}
	if j.GetStatus().GetInstance() != "" && isRunning(from) {
		t.carryInstance(*j, status)
	}
	final, endedAt := worker.State(to).Final(), int64(0)
	if final {
		j.waits, j.due, endedAt = 0, 0, t.now.UnixNano()
	}
	node := t.carryNode(j, to)
	status.Node = "" // which is a column
	t.Each(updateJob, j.seq, to, status.GetAttempt(), t.Encode(status), j.waits, j.due, j.failures, j.BootID, final && !status.GetSucceeded(), endedAt, node, j.claims)
	j.Status, status.Array, status.Node = status, j.GetStatus().GetArray(), node
	t.announce(*j, to, status.GetAttempt())

	moreQueued, moreRunning := one(to == queued)-one(from == queued), one(isRunning(to))-one(isRunning(from))
	if final && !j.unlinked {
		t.ended = append(t.ended, ending{j.seq, j.GetId(), status.GetSucceeded(), status.GetReason() == jobv1.EndReason_END_REASON_CHECKPOINTED})
	}
	if !j.IsArray() && (moreQueued != 0 || moreRunning != 0) {
		t.measure(*j, from)
		if t.count(*j, moreQueued, moreRunning); j.IsMember() {
			t.countMember(*j, from)
		}
	}
}

// carryNode returns the node that a job has in its next state, and keeps that one's load in step.
func (t *txn) carryNode(j *Job, to jobv1.JobState) string {
	switch {
	case to == created:
		j.BootID, j.claims, j.hosted = t.BootID, j.claims+1, true
		t.burden(t.Node, load{running: 1, reserved: j.reserve})
		return t.Node
	case j.hosted && !isRunning(to):
		j.hosted = false
		t.burden(j.Node(), load{running: -1, reserved: j.reserve.times(-1)})
	}
	if to == queued {
		return ""
	}
	return j.Node()
}

func (t *txn) measure(j Job, from jobv1.JobState) {
	if status := j.GetStatus(); j.State().Final() {
		t.After(func() { t.Metrics.Ended(j.pool, status, 1) })
	} else if from == queued && j.Attempt() == 1 {
		t.After(func() { t.Metrics.Waited(j.pool, t.now.Sub(j.GetCreatedAt().AsTime())) })
	}
}

func one(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// conclude ends an attempt, and with it the job unless that is to be repeated.
func (t *txn) conclude(j Job, status *jobv1.JobStatus) {
	request, delay := j.GetRequest(), time.Duration(0)
	repeat := j.StopGrace == nil && !status.GetSucceeded() && (!j.IsMember() || !t.gaveUp(j.root))
	switch status.GetReason() {
	case jobv1.EndReason_END_REASON_CANCELLED, jobv1.EndReason_END_REASON_CHECKPOINTED:
		repeat = false
	case jobv1.EndReason_END_REASON_LOST, jobv1.EndReason_END_REASON_SHUTDOWN:
		// A job that takes its shim down each time must not spin.
		if repeat = repeat && request.GetOnLost() == jobv1.OnLost_ON_LOST_RERUN; status.GetReason() == jobv1.EndReason_END_REASON_LOST && j.due == 0 {
			delay = backoff(request, j.Attempt()-1-j.failures)
		}
	default:
		repeat = repeat && j.failures < request.GetRetries() && status.GetStartFailure() != jobv1.StartFailure_START_FAILURE_NOT_ALLOWED
		delay = backoff(request, j.failures)
		j.failures += int32(one(repeat))
	}
	if status.GetReason() == jobv1.EndReason_END_REASON_LOST && j.GetStatus().GetInstance() != "" {
		t.endHold(j, true)
	}
	status = proto.CloneOf(status)
	if repeat && status.GetReason() == jobv1.EndReason_END_REASON_LOST && t.lostTooOften(j) {
		status.Message += fmt.Sprintf("; that makes %d lost attempts, so it is not run again", maxLosses)
		repeat = false
	}
	if !repeat {
		t.move(&j, status)
		return
	}
	status.Gpus, status.Instance = j.GetStatus().GetGpus(), j.GetStatus().GetInstance()
	t.Exec(`INSERT INTO attempts VALUES ($1, $2, $3, $4)`, j.seq, j.Attempt(), t.Encode(status), j.Node())
	t.After(func() { t.Metrics.Repeated(j.pool, status.GetReason()) })
	t.requeue(j, &jobv1.JobStatus{State: queued, Attempt: j.Attempt() + 1}, delay)
}

// lostTooOften reports whether a job whose latest attempt is lost has reached [maxLosses].
func (t *txn) lostTooOften(j Job) bool {
	if j.Attempt()-j.failures < maxLosses {
		return false
	}
	losses := 1
	for _, attempt := range earlier(&t.Session, j, j.Attempt(), int(j.Attempt())) {
		losses += one(attempt.GetReason() == jobv1.EndReason_END_REASON_LOST)
	}
	return losses >= maxLosses
}

func backoff(request *jobv1.RunJobRequest, earlier int32) time.Duration {
	delay := firstBackoff
	if request.GetRetryDelay() != nil {
		delay = request.GetRetryDelay().AsDuration()
	}
	for ; earlier > 0 && delay > 0 && delay < longestBackoff; earlier-- {
		delay = min(2*delay, longestBackoff)
	}
	return delay
}

// requeue puts a job back in its place in the queue. A member makes way for another meanwhile,
// unless those could then be kept waiting by a reader who is waiting for it.
func (t *txn) requeue(j Job, status *jobv1.JobStatus, delay time.Duration) {
	j.due, j.waits = t.schedule(delay), one(j.IsMember() && delay > 0 && !j.GetRequest().GetHoldOutput())
	t.move(&j, status)
}

// Postpone takes back the claim on a job that could not be launched for now, and so has not run.
func (q *Queue) Postpone(claimed Job, why string, delay time.Duration) error {
	return q.write(func(t *txn) error {
		switch j, _ := t.current(claimed); { // one that has been removed has no state
		case j.GetStatus().GetState() != created || !j.SameClaim(claimed):
		case j.StopGrace != nil || j.IsMember() && t.gaveUp(j.root):
			t.move(&j, t.cancelled(stoppedInQueue))
		default:
			t.requeue(j, &jobv1.JobStatus{State: queued, Message: why}, delay)
		}
		return nil
	})
}

const stoppedInQueue = "was stopped while it was queued"

func (t *txn) cancelled(message string) *jobv1.JobStatus {
	return &jobv1.JobStatus{State: stopped, Reason: jobv1.EndReason_END_REASON_CANCELLED, Message: message, EndedAt: timestamppb.New(t.now)}
}

// Stop ends a job or array if it is not running. Otherwise it stores the wish, and tells the listener.
func (q *Queue) Stop(j Job, grace time.Duration) error {
	return q.write(func(t *txn) error {
		j, err := t.current(j)
		if err == nil {
			t.stop(j, grace)
		}
		return err
	})
}

func (t *txn) stop(j Job, grace time.Duration) {
	switch {
	case j.State().Final():
	case j.IsArray():
		t.stopArray(j, grace)
	case !j.Running():
		t.move(&j, t.cancelled(stoppedInQueue))
	case j.due != 0: // it is leased
		status := t.cancelled("was stopped while an outside consumer had it")
		status.StartedAt = j.GetStatus().GetStartedAt()
		t.move(&j, status)
	default:
		t.Exec(`UPDATE jobs SET stop_grace = $2 WHERE seq = $1 AND (stop_grace IS NULL OR stop_grace > $2)`, j.seq, grace)
		if j.Node() == t.Node {
			t.After(func() { t.Listener.StopAsked(j.GetId(), grace) })
		} else {
			t.tell(stopAsked, j.Node())
		}
	}
}
