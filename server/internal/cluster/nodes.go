package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

var (
	// ErrNoNode is the error for a node that the cluster lacks.
	ErrNoNode = errors.New("no such node")
	// ErrNodeState is the error for a change that a node's state does not allow. Its text begins a sentence.
	ErrNodeState = errors.New("the node")
)

// Nodes lists and administers a cluster's nodes. A standalone server has none.
type Nodes struct {
	store    *store.Store
	workload Workload
}

// NewNodes returns the nodes that share a store.
func NewNodes(db *store.Store, workload Workload) *Nodes {
	return &Nodes{store: db, workload: workload}
}

// List returns all the nodes, by name.
func (n *Nodes) List() ([]*jobv1.Node, error) { return n.read(`TRUE`) }

// Find returns one node.
func (n *Nodes) Find(name string) (*jobv1.Node, error) {
	found, err := n.read(`name = $1`, name)
	if len(found) == 0 {
		return nil, cmp.Or(err, noSuchNode(name))
	}
	return found[0], err
}

func noSuchNode(name string) error {
	return fmt.Errorf("%w: %.70q; jobc node lists them", ErrNoNode, name)
}

func (n *Nodes) read(condition string, args ...any) ([]*jobv1.Node, error) {
	query := `SELECT name, offer, drained, renewed, ready > {{now}}, ends = 0, running, millicpus, memory
		FROM nodes JOIN leases l ON l.node = name JOIN loads d ON d.node = name
		WHERE ` + condition + ` ORDER BY name`
	session := n.store.Read()
	var nodes []*jobv1.Node
	for row := range session.Rows(query, args...) {
		nodes = append(nodes, scanNode(row))
	}
	return nodes, session.Err()
}

// scanNode reads one node's row, with the state that its lease gives it.
func scanNode(row store.Row) *jobv1.Node {
	node := &jobv1.Node{}
	var offer []byte
	var renewed int64
	var ready, expired bool
	var reserved job.Resources
	row.Scan(&node.Name, &offer, &node.Drained, &renewed, &ready, &expired, &node.Running, &reserved.MilliCPUs, &reserved.Memory)

	merge := proto.UnmarshalOptions{Merge: true}
	if err := merge.Unmarshal(offer, node); err != nil {
		node.Warnings = []string{store.DamagedRecord}
	}
	switch {
	case expired:
		node.State = jobv1.Node_STATE_UNREACHABLE
	case ready:
		node.State = jobv1.Node_STATE_READY
	default:
		node.State = jobv1.Node_STATE_SILENT
	}
	node.SeenAt = timestamppb.New(time.Unix(0, renewed))
	node.ReservedCpus = reserved.CPUs()
	node.ReservedMemoryBytes = reserved.Memory
	return node
}

// SetDrained keeps a node from taking jobs, or lets it take them again.
func (n *Nodes) SetDrained(name string, drained bool) error {
	return n.workload.Write(func(tx *store.Tx) error {
		if tx.Count(`UPDATE nodes SET drained = $2 WHERE name = $1`, name, drained) == 0 {
			return noSuchNode(name)
		}
		return nil
	})
}

// Remove forgets a node whose lease has expired. The jobs that it still has are lost.
func (n *Nodes) Remove(name string) error {
	return n.workload.Write(func(tx *store.Tx) error {
		var ends int64
		if !tx.Get(`SELECT ends FROM leases WHERE node = $1`, name).Scan(&ends) {
			return noSuchNode(name)
		}
		if ends > 0 {
			return fmt.Errorf("%w %s still has its lease; stop its jobd, and wait until it is unreachable", ErrNodeState, name)
		}
		forgetNode(tx, n.workload, name)
		return nil
	})
}
