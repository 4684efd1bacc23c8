package queue

import (
	"fmt"
	"math"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placement"
	"github.com/jobd/jobd/server/internal/store"
)

// These are the values of assignments.ended.
const (
	assignmentOpen = iota
	assignmentEnded
	assignmentLost
)

// Assignment is the slot on an instance that one claim was given. It is stored until the fleet's manager has heard of its end.
type Assignment struct {
	Key      string
	Instance string
	// Lost is set if the claim's attempt was lost.
	Lost bool
}

func assignmentKey(seq, claim int64) string { return fmt.Sprint(seq, ".", claim) }

// loadAssignments returns those of a pool whose column ended is at least some value.
func loadAssignments(s *store.Session, pool string, least int) []Assignment {
	var assignments []Assignment
	for row := range s.Rows(`SELECT job, claim, instance, ended FROM assignments WHERE pool = $1 AND ended >= $2`, pool, least) {
		var seq, claim int64
		var instance string
		var ended int
		row.Scan(&seq, &claim, &instance, &ended)
		assignments = append(assignments, Assignment{
			Key:      assignmentKey(seq, claim),
			Instance: instance,
			Lost:     ended == assignmentLost,
		})
	}
	return assignments
}

// endAssignment records how a job's assignment has ended, if it has one that is open.
func endAssignment(t *txn, j Job, how int) {
	if j.Status.GetInstance() != "" {
		t.Exec(`UPDATE assignments SET ended = $3 WHERE job = $1 AND claim = $2 AND ended = 0`, j.seq, j.claims, how)
	}
}

// Turn is a fleet manager's use of one transaction. Only a turn claims the jobs of a fleet's pool, so an instance's
// record is never behind the jobs that it has been given.
type Turn struct {
	t        *txn
	snapshot *snapshot
	pool     string
	mayClaim bool
}

// TakeEnded returns the assignments that have ended since the last turn.
func (turn Turn) TakeEnded() []Assignment {
	ended := loadAssignments(&turn.t.Session, turn.pool, assignmentEnded)
	if len(ended) > 0 {
		turn.t.Exec(`DELETE FROM assignments WHERE pool = $1 AND ended > 0`, turn.pool)
	}
	return ended
}

// TakeRetirements returns the instances that admins have asked to retire since the last turn.
func (turn Turn) TakeRetirements() []string {
	ids := store.Column[string](&turn.t.Session, `SELECT id FROM instances WHERE pool = $1 AND retire = 1`, turn.pool)
	if len(ids) > 0 {
		turn.t.Exec(`UPDATE instances SET retire = 0 WHERE pool = $1 AND retire = 1`, turn.pool)
	}
	return ids
}

// Claim offers each job that lacks only an instance, in the order of their turns, and claims those that assign gives one.
// It returns the owner of each job that is left waiting, as far as the pool's and the owners' slots go.
func (turn Turn) Claim(assign func(key, owner string) (instance string, ok bool)) (waiting []string) {
	if !turn.mayClaim {
		return nil
	}
	refused := map[string]bool{}
	for _, next := range turn.snapshot.turns(turn.pool, math.MaxInt) {
		if refused[next.Owner] || !turn.claimOne(next, assign) {
			refused[next.Owner] = true
			waiting = append(waiting, next.Owner)
		}
	}
	return waiting
}

func (turn Turn) claimOne(next placement.Turn, assign func(key, owner string) (string, bool)) bool {
	t := turn.t
	j := t.load(next.Seq)
	claim := j.claims + 1
	instance, ok := assign(assignmentKey(j.seq, claim), next.Owner)
	if !ok || t.Err() != nil {
		return false
	}
	t.claim(j, &job.Status{State: job.Created, Instance: instance})
	t.Exec(`INSERT INTO assignments (job, claim, pool, instance, ended) VALUES ($1, $2, $3, $4, 0)`, j.seq, claim, turn.pool, instance)
	return true
}

// SaveStatus stores a fleet's status, which must have no instances.
func (turn Turn) SaveStatus(status *jobv1.Fleet) {
	turn.t.Exec(`UPDATE fleets SET status = $2 WHERE pool = $1`, turn.pool, turn.t.Encode(status))
}

// SaveInstance stores an instance's record.
func (turn Turn) SaveInstance(instance *jobv1.Instance) {
	turn.t.Exec(`INSERT INTO instances (pool, id, record, retire) VALUES ($1, $2, $3, 0)
		ON CONFLICT (pool, id) DO UPDATE SET record = $3`,
		turn.pool, instance.GetId(), turn.t.Encode(instance))
}

// ForgetInstance drops an instance's record.
func (turn Turn) ForgetInstance(id string) {
	turn.t.Exec(`DELETE FROM instances WHERE pool = $1 AND id = $2`, turn.pool, id)
}
