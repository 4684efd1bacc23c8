package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
)

var (
	// ErrNoNode is the error for a node that the cluster lacks.
	ErrNoNode = errors.New("no such node")
	// ErrNodeState is the error for a change that a node's state does not allow.
	ErrNodeState = errors.New("the node")
)

// Nodes returns how the nodes stand, by name.
func (q *Queue) Nodes() ([]*jobv1.Node, error) { return q.nodes(`TRUE`) }

// FindNode returns how one stands.
func (q *Queue) FindNode(name string) (*jobv1.Node, error) {
	found, err := q.nodes(`name = $1`, name)
	if len(found) == 0 {
		return nil, cmp.Or(err, noNode(name))
	}
	return found[0], err
}

func noNode(name string) error { return fmt.Errorf("%w: %.70q; jobc node lists them", ErrNoNode, name) }

func (q *Queue) nodes(condition string, args ...any) (nodes []*jobv1.Node, _ error) {
	if q.Node == "" {
		return nil, nil
	}
	read := q.Store.Read()
	for row := range read.Rows(`SELECT name, offer, drained, renewed, ready > {{now}}, ends = 0, running, millicpus, memory
		FROM nodes JOIN leases l ON l.node = name JOIN loads d ON d.node = name WHERE `+condition+` ORDER BY name`, args...) {
		var offer []byte
		var renewed int64
		var ready, expired bool
		var reserved Amount
		node := &jobv1.Node{State: jobv1.Node_STATE_SILENT}
		row.Scan(&node.Name, &offer, &node.Drained, &renewed, &ready, &expired, &node.Running, &reserved.MilliCPUs, &reserved.Memory)
		if (proto.UnmarshalOptions{Merge: true}).Unmarshal(offer, node) != nil {
			node.Warnings = []string{"its record in the database is damaged"}
		}
		if expired {
			node.State = jobv1.Node_STATE_UNREACHABLE
		} else if ready {
			node.State = jobv1.Node_STATE_READY
		}
		node.SeenAt, node.ReservedCpus, node.ReservedMemoryBytes = timestamp(renewed), reserved.CPUs(), reserved.Memory
		nodes = append(nodes, node)
	}
	return nodes, read.Err()
}

// Drain keeps a node from taking jobs, or ends that.
func (q *Queue) Drain(name string, drained bool) error {
	return q.write(func(t *txn) error {
		if q.Node == "" || t.Count(`UPDATE nodes SET drained = $2 WHERE name = $1`, name, drained) == 0 {
			return noNode(name)
		}
		return nil
	})
}

// RemoveNode forgets one whose lease has expired, and loses the jobs that it still has.
func (q *Queue) RemoveNode(name string) error {
	return q.write(func(t *txn) error {
		var ends int64
		if !t.Get(`SELECT ends FROM leases WHERE node = $1`, name).Scan(&ends) {
			return noNode(name)
		} else if ends > 0 {
			return fmt.Errorf("%w %s still has its lease; stop its jobd, and wait until it is unreachable", ErrNodeState, name)
		}
		for _, j := range t.hostedBy(name) {
			t.lose(j, fmt.Sprintf("its node %s was unreachable and was removed, so how it ended is not known", name))
		}
		t.forgetNode(name)
		return nil
	})
}

// forgetNode leaves what says which files it has, in case it returns, but no removal waits for it.
func (t *txn) forgetNode(name string) {
	t.writeSums()
	t.Exec(`DELETE FROM nodes WHERE name = $1`, name)
	t.Exec(`DELETE FROM leases WHERE node = $1`, name)
	t.Exec(`DELETE FROM litter WHERE node = $1`, name)
	t.Exec(`DELETE FROM loads WHERE node = $1 AND running = 0 AND output = 0`, name)
}

func (t *txn) lose(j Job, why string) {
	was := j.GetStatus()
	t.leaveUnsettled(j)
	t.conclude(j, &jobv1.JobStatus{
		State: failed, Reason: jobv1.EndReason_END_REASON_LOST, Attempt: j.Attempt(), StartedAt: was.GetStartedAt(), EndedAt: timestamppb.New(t.now),
		Runtime: was.GetRuntime(), Fallback: was.GetFallback(), ImageDigest: was.GetImageDigest(), Message: why,
	})
}

// markUnreachable changes no state, but watchers hear of it.
func (t *txn) markUnreachable(j Job, unreachable bool) {
	if status := proto.CloneOf(j.GetStatus()); status.GetUnreachable() != unreachable {
		status.Unreachable, status.Node = unreachable, ""
		t.Exec(`UPDATE jobs SET status = $2 WHERE seq = $1`, j.seq, t.Encode(status))
		t.announce(j, status.GetState(), j.Attempt())
	}
}

// NodesOf returns those that are running a job, or members of an array.
func (q *Queue) NodesOf(j Job) ([]string, error) {
	read := q.Store.Read()
	names := store.Column[string](read, `SELECT node FROM jobs WHERE seq IN (`+selectRunning+` AND seq >= $1 AND seq <= $2) AND node != ''`, j.seq, j.last())
	return slices.Compact(slices.Sorted(slices.Values(names))), read.Err()
}
