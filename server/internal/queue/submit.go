package queue

import (
	"bytes"
	"cmp"
	"fmt"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/placeholder"
	"github.com/jobd/jobd/server/internal/store"
)

// Order is a job to be stored.
type Order struct {
	ID, Owner string
	// Request has its defaults filled in, and whole ids for the jobs that it waits for.
	Request *jobv1.RunJobRequest
	// Fingerprint tells a repeat of this order from another with the same key.
	Fingerprint []byte
	RetryOf     string
	// Partial is set for a retry that has only some of the members of the array that it goes back to.
	Partial bool
	// RestoredFrom is the id of the job whose checkpoint it goes on from. After must keep that one's files.
	RestoredFrom string
	Reserve      Amount
	Needs        Needs
	// Members, in the order of their indexes, make it an array.
	Members []Member
	// Template gives each of those its arguments.
	Template placeholder.Template
	After    []Dependency
	// InputSources has the request's input_from whose files come from retries. After must keep those jobs' files.
	InputSources []*jobv1.InputSource
}

// Dependency is a job that another waits for.
type Dependency struct {
	On      Job
	Success bool // it must succeed, and not merely end
	Files   bool // the other reads its files
}

// Submit stores an order, unless its key finds the same one. It returns the job as it stood at the
// commit or later; its id tells which happened.
func (q *Queue) Submit(order Order) (Job, error) {
	var j Job
	var in *txn
	claims := q.claims.Load()
	err := q.Store.Admit(q.settled(func(t *txn) error {
		seq, err := findKey(&t.Session, order)
		if j, in = (Job{seq: seq}), t; seq == 0 && err == nil {
			j, err = t.insert(order)
		}
		return err
	}))
	if err != nil {
		return Job{}, err
	}
	expected := in.elsewhere[j.seq+int64(one(len(order.Members) > 0))] != ""
	if j.Job == nil || len(order.Members)+len(order.After) > 0 || q.claims.Load() != claims { // or else it can only be queued
		if later, failure := q.Reload(j); failure == nil || j.Job == nil { // a new job is stored, whatever a read says
			j, err = later, failure
		}
	}
	j.Expected = expected
	return j, err
}

// Repeated returns the job that an earlier order with the same key made. If there is none, that is
// [ErrNotFound].
func (q *Queue) Repeated(order Order) (Job, error) {
	read := q.Store.Read()
	seq, err := findKey(read, order)
	if err := cmp.Or(err, read.Err()); err != nil {
		return Job{}, err
	}
	return q.Reload(Job{seq: seq})
}

func findKey(s *store.Session, order Order) (seq int64, _ error) {
	key := order.Request.GetKey()
	var id string
	var fingerprint []byte
	if key != "" && s.Get(`SELECT job, id, fingerprint FROM requests JOIN jobs ON seq = job WHERE requests.owner = $1 AND key = $2`, order.Owner, key).
		Scan(&seq, &id, &fingerprint) && !bytes.Equal(fingerprint, order.Fingerprint) {
		return 0, fmt.Errorf("%w: %q belongs to job %s, whose request was different", ErrKeyTaken, key, id)
	}
	return seq, nil
}

func (t *txn) insert(order Order) (Job, error) {
	request, now, count := order.Request, t.now.UnixNano(), max(1, len(order.Members))
	var waiting int
	var seq, skew int64
	t.Get(`SELECT (SELECT COALESCE(SUM(queued), 0) FROM demands WHERE owner = $1), (SELECT COALESCE(MAX(seq), 0) FROM jobs), skew FROM totals`, order.Owner).Scan(&waiting, &seq, &skew)
	for key, unwritten := range t.demands {
		waiting += unwritten.queued * one(key.owner == order.Owner)
	}
	if limit := t.Rules().MaxQueued; waiting+count > limit {
		return Job{}, fmt.Errorf("%w: the limit is %d for one user (the server's --max-user-queued)", ErrTooMany, limit)
	}
	waits, doom, err := t.examine(order.After)
	if err != nil {
		return Job{}, err
	}
	if doom != nil && order.RetryOf != "" {
		return Job{}, fmt.Errorf("%w could never start again: a job that it needs has just failed; retry that one first", ErrState)
	}

	if seq = max(seq+1, now); seq-now > skew {
		t.Exec(`UPDATE totals SET skew = $1`, seq-now)
	}
	due := t.schedule(max(request.GetDelay().AsDuration(), request.GetStartAt().AsTime().Sub(t.now)))
	t.Exec(`INSERT INTO jobs (seq, root, id, size, owner, pool, created_at, priority, millicpus, memory, gpus, reserves, waits, due, needs)
		VALUES ($1, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)`, seq, order.ID, len(order.Members), order.Owner, request.GetPool(), now,
		request.GetPriority(), order.Reserve.MilliCPUs, order.Reserve.Memory, request.GetGpus(), kindOf(order.Reserve, int(request.GetGpus())), waits, due, order.Needs)
	t.insertRequest(seq, order)
	for name, value := range request.GetLabels() {
		t.Exec(`INSERT INTO labels VALUES ($1, $2, $3)`, name, value, seq)
	}
	for _, d := range order.After {
		t.Exec(`INSERT INTO dependencies VALUES ($1, $2, $3, $4)`, d.On.seq, seq, d.Success, d.Files)
	}
	j := Job{Job: &jobv1.Job{Id: order.ID, Owner: order.Owner, Status: &jobv1.JobStatus{State: queued, Attempt: 1}}, Root: order.ID, seq: seq, root: seq, pool: request.GetPool()}
	j.gpus, j.needs, j.reserve = int(request.GetGpus()), order.Needs, order.Reserve
	t.count(j, count, 0)
	t.announce(j, queued, 1)
	if len(order.Members) > 0 {
		t.insertMembers(seq, order)
	}
	if doom != nil {
		t.abandon(loadJob(&t.Session, seq), doom)
	}
	return j, nil
}

// examine counts the dependencies that have not ended. If one has spoilt it, it returns the status to end with.
func (t *txn) examine(dependencies []Dependency) (waits int, doom *jobv1.JobStatus, _ error) {
	for _, d := range dependencies {
		switch prior, err := t.current(d.On); {
		case err != nil:
			return 0, nil, err
		case !prior.State().Final():
			waits++
		case d.Success && !prior.GetStatus().GetSucceeded():
			doom = cmp.Or(doom, t.dependencyFailed(prior.GetId()))
		}
	}
	return waits, doom, nil
}

// schedule returns the due time for a delay, which is none unless that is positive.
func (t *txn) schedule(delay time.Duration) int64 {
	if delay <= 0 {
		return 0
	}
	t.After(t.Listener.Due)
	return t.now.Add(delay).UnixNano()
}
