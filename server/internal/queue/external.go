package queue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// LeaseEnd returns when an outside consumer's lease on the job expires, or nil if there is none. The
// lease's number is that of the attempt.
func (j Job) LeaseEnd() *timestamppb.Timestamp {
	if !j.Running() || j.due == 0 {
		return nil
	}
	return timestamp(j.due)
}

// Offer returns the next job of an external pool, if there is one. With a lease of 0 it is not taken,
// but stays the next, whatever comes later.
func (q *Queue) Offer(name string, lease time.Duration) (offered *Job, err error) {
	err = q.write(func(t *txn) error {
		offered = nil
		b := t.readBoard(&t.Session)
		lanes := b.open(func(other string, pool *poolScope) bool { return other == name && pool.external })
		if len(lanes) == 0 {
			return nil
		}
		seq := slices.MinFunc(lanes, compareLanes).first().seq
		var owner string
		if head := b.pools[name].head; t.Get(`SELECT owner FROM jobs WHERE seq = $1 AND `+isReady, head).Scan(&owner) && !b.users[owner].full() {
			seq = head
		} else if lease == 0 {
			t.Exec(`INSERT INTO pools (name, head) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET head = $2`, name, seq)
		}
		if offered = new(loadJob(&t.Session, seq)); lease > 0 {
			t.lease(offered, lease)
		}
		return nil
	})
	return offered, err
}

func (t *txn) lease(j *Job, length time.Duration) {
	t.Exec(`UPDATE pools SET head = 0 WHERE name = $1 AND head = $2`, j.pool, j.seq)
	j.due = t.schedule(length)
	t.move(j, &jobv1.JobStatus{State: started, StartedAt: timestamppb.New(t.now)})
	t.settle() // so that its array has started, even if it is finished at once
}

// leased returns a job as it is now, if the lease with this number still holds it.
func (t *txn) leased(j Job, number int32) (Job, error) {
	j, err := t.current(j)
	if err == nil && (j.LeaseEnd() == nil || j.Attempt() != number) {
		return j, fmt.Errorf("%w is not held by lease %d: that has expired, or the job was stopped or finished", ErrState, number)
	}
	return j, err
}

// Extend makes a lease last this long from now.
func (q *Queue) Extend(j Job, number int32, length time.Duration) (extended Job, err error) {
	err = q.write(func(t *txn) (err error) {
		if extended, err = t.leased(j, number); err == nil {
			extended.due = t.schedule(length)
			t.Exec(`UPDATE jobs SET due = $2 WHERE seq = $1`, j.seq, extended.due)
		}
		return err
	})
	return extended, err
}

// Complete ends the attempt that a consumer has worked on, under a lease unless that is 0. To do so
// again, with the same result, changes nothing.
func (q *Queue) Complete(j Job, lease, code int32) error {
	return q.write(func(t *txn) error {
		j, err := t.current(j)
		status, meant := j.GetStatus(), cmp.Or(lease, j.Attempt())
		// Until a later attempt has been shown, a consumer can know only of the one before.
		if lease == 0 && status.GetState() == queued && meant > 1 && !t.Get(`SELECT head FROM pools WHERE name = $1 AND head = $2`, j.pool, j.seq).Scan(new(int64)) {
			meant--
		}
		switch {
		case err != nil:
			return err
		case j.IsArray():
			return fmt.Errorf("%w is an array; finish its members one by one", ErrState)
		case t.completed(j, meant, code):
			return nil
		case lease != 0 || meant != j.Attempt():
			if _, err := t.leased(j, meant); err != nil {
				return err
			}
		case j.State().Final():
			return fmt.Errorf("%w has ended already: it %s", ErrState, status.GetMessage())
		case j.Running() && j.LeaseEnd() == nil:
			return fmt.Errorf("%w is running on this server", ErrState)
		case !j.Running() && (j.waits > 0 || j.due > 0):
			return fmt.Errorf("%w is not on offer: %s", ErrState, q.explain(&t.Session, j))
		case !j.Running():
			t.lease(&j, 0)
		}
		t.conclude(j, &jobv1.JobStatus{
			State: stopped, Reason: jobv1.EndReason_END_REASON_COMPLETED, ExitCode: &code, Succeeded: code == 0, Attempt: j.Attempt(),
			StartedAt: j.GetStatus().GetStartedAt(), EndedAt: timestamppb.New(t.now), Message: fmt.Sprintf("was finished by an outside consumer, with code %d", code),
		})
		return nil
	})
}

// completed reports whether a consumer has finished an attempt with this code.
func (t *txn) completed(j Job, attempt, code int32) bool {
	statuses := []*jobv1.JobStatus{j.GetStatus()}
	if attempt != j.Attempt() {
		statuses = earlier(&t.Session, j, attempt+1, 1)
	}
	return slices.ContainsFunc(statuses, func(s *jobv1.JobStatus) bool {
		return s.GetAttempt() == attempt && s.GetReason() == jobv1.EndReason_END_REASON_COMPLETED && s.GetExitCode() == code
	})
}

func (t *txn) expire(j Job) {
	t.conclude(j, &jobv1.JobStatus{
		State: failed, Reason: jobv1.EndReason_END_REASON_LOST, Attempt: j.Attempt(),
		StartedAt: j.GetStatus().GetStartedAt(), EndedAt: timestamppb.New(t.now), Message: "its consumer's lease expired",
	})
}

// Refuse ends a job that was offered, and that nobody should run.
func (q *Queue) Refuse(j Job, failure jobv1.StartFailure, why string) error {
	return q.write(func(t *txn) error {
		j, err := t.current(j)
		if err == nil && !j.State().Final() {
			t.move(&j, &jobv1.JobStatus{State: failed, Reason: jobv1.EndReason_END_REASON_START_FAILED, StartFailure: failure, Message: why, EndedAt: timestamppb.New(t.now)})
		}
		return err
	})
}

// Withhold takes back a job that was offered, and that no consumer has been shown, until a delay is over.
func (q *Queue) Withhold(j Job, why string, delay time.Duration) error {
	return q.write(func(t *txn) error {
		j, err := t.current(j)
		status := &jobv1.JobStatus{State: queued, Message: why}
		switch {
		case err != nil || j.State().Final():
		case j.Running():
			t.requeue(j, status, delay)
		default:
			t.Exec(`UPDATE jobs SET due = $2, status = $3 WHERE seq = $1`, j.seq, t.schedule(delay), t.Encode(status))
		}
		return err
	})
}
