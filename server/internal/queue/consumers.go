package queue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
)

// Consumers is the side of the queue that outside programs take the jobs of external pools from.
type Consumers struct{ core *core }

// Offer returns the next job of an external pool, or nil if there is none. With a lease of 0 the job is only shown:
// it stays queued, and stays the next whatever is submitted later.
func (c *Consumers) Offer(pool string, lease time.Duration) (*Job, error) {
	var offered *Job
	err := c.core.write(func(t *txn) error {
		offered = nil
		seq, ok := nextOffer(t, pool)
		if !ok {
			return nil
		}
		offered = new(t.load(seq))
		if lease > 0 {
			startLease(t, offered, lease)
			return nil
		}
		t.Exec(`INSERT INTO pools (name, head) VALUES ($1, $2)
			ON CONFLICT (name) DO UPDATE SET head = $2 WHERE pools.head != $2`, pool, seq)
		return nil
	})
	return offered, err
}

// nextOffer returns the seq of the job that was last shown, if that is still ready, and otherwise of the next in turn.
func nextOffer(t *txn, pool string) (int64, bool) {
	s := t.readSnapshot()
	if !s.Pools[pool].Kind.HasConsumers() {
		return 0, false
	}
	turns := s.turns(pool, 1)
	if len(turns) == 0 {
		return 0, false
	}
	shown := s.offered[pool]
	var owner string
	stillReady := t.Get(`SELECT owner FROM jobs WHERE seq = $1 AND `+isReady, shown).Scan(&owner)
	if stillReady && !s.Owners[owner].Full() {
		return shown, true
	}
	return turns[0].Seq, true
}

func startLease(t *txn, j *Job, length time.Duration) {
	t.Exec(`UPDATE pools SET head = 0 WHERE name = $1 AND head = $2`, j.Pool, j.seq)
	j.leaseEnd = t.dueAfter(length)
	t.move(j, &job.Status{State: job.Started, StartedAt: timestamppb.New(t.now)})
	t.propagate() // so that a member's array has started, even if the member is completed at once
}

// checkLease returns an error unless the lease with a number still holds a job.
func checkLease(j Job, number int32) error {
	_, held := j.ConsumerLease()
	if !held || j.Attempt() != number {
		return fmt.Errorf("%w is not held by lease %d: that has expired, or the job was stopped or finished", ErrState, number)
	}
	return nil
}

// Extend makes a lease last for length from now, and returns its job.
func (c *Consumers) Extend(j Job, number int32, length time.Duration) (Job, error) {
	var extended Job
	err := c.core.write(func(t *txn) (err error) {
		extended, err = t.reload(j)
		if err != nil {
			return err
		}
		if err := checkLease(extended, number); err != nil {
			return err
		}
		extended.leaseEnd = t.dueAfter(length)
		t.Exec(`UPDATE jobs SET lease_end = $2 WHERE seq = $1`, j.seq, extended.leaseEnd)
		return nil
	})
	return extended, err
}

// Complete ends the attempt that a consumer has worked on, under a lease unless that is 0.
// To do so again with the same exit code changes nothing.
func (c *Consumers) Complete(j Job, lease, code int32) error {
	return c.core.write(func(t *txn) error {
		j, err := t.reload(j)
		if err != nil {
			return err
		}
		if j.IsArray() {
			return fmt.Errorf("%w is an array; finish its members one by one", ErrState)
		}
		attempt := cmp.Or(lease, lastShownAttempt(t, j))
		if wasCompleted(t, j, attempt, code) {
			return nil
		}
		if lease != 0 || attempt != j.Attempt() {
			err = checkLease(j, attempt)
		} else {
			err = checkOnOffer(t, j)
		}
		if err != nil {
			return err
		}

		if !j.Running() {
			startLease(t, &j, 0)
		}
		status := t.ending(job.Stopped, job.Completed, fmt.Sprintf("was finished by an outside consumer, with code %d", code))
		status.ExitCode = &code
		status.Succeeded = code == 0
		endLease(t, j, status)
		return nil
	})
}

// lastShownAttempt returns the attempt that a consumer without a lease can mean. Until a job's later attempt has been
// shown, that is the one before it.
func lastShownAttempt(t *txn, j Job) int32 {
	awaitsRetry := j.State() == job.Queued && j.Attempt() > 1
	if awaitsRetry && !t.Exists(`SELECT 1 FROM pools WHERE name = $1 AND head = $2`, j.Pool, j.seq) {
		return j.Attempt() - 1
	}
	return j.Attempt()
}

// wasCompleted reports whether a consumer has already finished an attempt with an exit code.
func wasCompleted(t *txn, j Job, attempt, code int32) bool {
	statuses := []*job.Status{j.Status}
	if attempt != j.Attempt() {
		statuses = loadAttempts(&t.Session, j, attempt+1, 1)
	}
	return slices.ContainsFunc(statuses, func(s *job.Status) bool {
		return s.GetAttempt() == attempt && s.GetReason() == job.Completed && s.GetExitCode() == code
	})
}

// checkOnOffer returns an error unless a consumer may complete a job without naming a lease.
func checkOnOffer(t *txn, j Job) error {
	switch {
	case j.Ended():
		return fmt.Errorf("%w has ended already: it %s", ErrState, j.Status.GetMessage())
	case j.onNode:
		return fmt.Errorf("%w is running on this server", ErrState)
	case !j.Running() && (j.waits > 0 || j.due > 0 || j.held || j.gated):
		return fmt.Errorf("%w is not on offer: %s", ErrState, explainWait(&t.Session, j))
	}
	return nil
}

func endLease(t *txn, j Job, status *job.Status) {
	status.Attempt = j.Attempt()
	status.StartedAt = j.Status.GetStartedAt()
	t.endAttempt(j, status)
}

// Refuse ends a job that was offered, and that nobody should run.
func (c *Consumers) Refuse(j Job, failure jobv1.StartFailure, why string) error {
	return c.core.write(func(t *txn) error {
		j, err := t.reload(j)
		if err != nil || j.Ended() {
			return err
		}
		status := t.ending(job.Failed, job.StartFailed, why)
		status.StartFailure = failure
		t.move(&j, status)
		return nil
	})
}

// Withhold takes back a job that was offered, and that no consumer has been shown, until a delay is over.
func (c *Consumers) Withhold(j Job, why string, delay time.Duration) error {
	return c.core.write(func(t *txn) error {
		j, err := t.reload(j)
		if err != nil || j.Ended() {
			return err
		}
		status := &job.Status{State: job.Queued, Message: why}
		if j.Running() {
			t.requeue(j, status, delay)
			return nil
		}
		t.Exec(`UPDATE jobs SET due = $2, status = $3 WHERE seq = $1`, j.seq, t.dueAfter(delay), t.Encode(status))
		t.groups.touch(j.groupKey())
		return nil
	})
}
