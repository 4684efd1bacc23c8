package slurm

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jobd/jobd/client/internal/slurm/notation"
	"github.com/jobd/jobd/client/internal/slurm/options"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var sinfo = command{
	usage: "[FLAG...]",
	flags: options.Table{
		Honoured: `M,clusters= d,dead o,format= O,Format= help i,iterate= R,list-reasons l,long N,Node n,nodes= h,noheader p,partition=
			r,responding S,sort= t,states= s,summarize usage V,version`,
		Accepted: "a,all e,exact federation hide local noconvert v,verbose",
		Refused: []options.Refusal{
			{Flags: "T,reservation", Reason: "jobd keeps no such thing"},
			{Flags: "json yaml", Reason: "jobc pool --json and jobc node --json have jobd's own"},
		},
		Variables: map[string]string{"SINFO_FORMAT": "format", "SINFO_PARTITION": "partition", "SINFO_SORT": "sort"},
	},
	moreHelp: func() string { return describeFields(nodeFields) },
	run:      runSinfo,
}

func nodeFormat(flags options.Values) string {
	switch {
	case flags.Has("list-reasons"):
		return "%20E %9u %19H %N"
	case flags.Has("summarize"):
		return "%#P %.5a %.10l %.16F %N"
	case flags.Has("Node") && flags.Has("long"):
		return "%#N %.7D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
	case flags.Has("Node"):
		return "%#N %.7D %.9P %6t"
	case flags.Has("long"):
		return "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
	}
	return "%#P %.5a %.10l %.6D %.6t %N"
}

func runSinfo(ctx context.Context, c *call) error {
	flags := c.given()
	layout, err := parseFormat(flags, nodeFormat(flags), nodeFields)
	if err := cmp.Or(c.refuseOperands(), err); err != nil {
		return err
	}
	admits, err := nodeFilter(flags)
	if err != nil {
		return err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	return c.iterate(func() error {
		rows, err := s.nodeRows(ctx)
		if err != nil {
			return err
		}
		rows = slices.DeleteFunc(rows, func(row nodeRow) bool { return !admits(row) })
		order := "N"
		if !flags.Has("Node") {
			rows = joinRows(rows, layout)
			order = ""
		}
		if err := sortRows(rows, cmp.Or(strings.ReplaceAll(flags.Get("sort"), "#", ""), order), nodeFields, nil); err != nil {
			return err
		}
		layout.write(c.out, rows, !flags.Has("noheader"))
		return nil
	})
}

// nodeRow is some nodes of one partition. They agree in all that is shown of them, but for what is listed or added up.
type nodeRow struct {
	pool      *jobv1.Pool
	isDefault bool
	// nodes is empty for a partition that has none.
	nodes []*jobv1.Node
}

// first returns nil if the row has no node.
func (r nodeRow) first() *jobv1.Node {
	if len(r.nodes) == 0 {
		return nil
	}
	return r.nodes[0]
}

// nodeRows returns one for each node of each partition.
func (s *server) nodeRows(ctx context.Context) (rows []nodeRow, _ error) {
	pools, err := s.usablePools(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := s.workers(ctx, pools)
	for i, pool := range pools {
		before := len(rows)
		for _, node := range nodes {
			if slices.Contains(node.GetPools(), pool.GetName()) {
				rows = append(rows, nodeRow{pool: pool, isDefault: i == 0, nodes: []*jobv1.Node{node}})
			}
		}
		if len(rows) == before {
			rows = append(rows, nodeRow{pool: pool, isDefault: i == 0})
		}
	}
	return rows, err
}

func nodeFilter(flags options.Values) (func(nodeRow) bool, error) {
	names, err := notation.ExpandHosts(lastList(flags, "nodes"))
	var states []nodeState
	for _, name := range lastList(flags, "states") {
		before := len(states)
		for _, known := range nodeStates {
			if strings.EqualFold(name, "all") || strings.HasPrefix(known.name, strings.ToLower(name)) || strings.EqualFold(known.code, name) {
				states = append(states, known)
			}
		}
		if len(states) == before {
			return nil, fmt.Errorf("%.40q is no state of a node; write such as idle, mixed, allocated, drain or down", name)
		}
	}
	return func(row nodeRow) bool {
		node := row.first()
		responds := node.GetState() == jobv1.Node_STATE_READY
		switch {
		case flags.Has("dead") && responds, flags.Has("responding") && !responds:
			return false
		case flags.Has("list-reasons") && (node == nil || nodeProblem(node) == ""):
			return false
		}
		inState := len(states) == 0 || slices.Contains(states, nodeStateOf(node))
		return inState && allows(lastList(flags, "partition"), row.pool.GetName()) && allows(names, node.GetName())
	}, err
}

// joinRows makes one row of those that a table would show alike, but for the fields that list or add up their nodes.
func joinRows(rows []nodeRow, layout table[nodeRow]) (joined []nodeRow) {
	places := map[string]int{}
	for _, row := range rows {
		key := ""
		for _, c := range layout.columns {
			if !slices.Contains(summingFields, c.letter) {
				key += c.value(row) + "\n"
			}
		}
		place, exists := places[key]
		switch {
		case !exists:
			places[key] = len(joined)
			joined = append(joined, row)
		case row.first() != nil && !slices.Contains(joined[place].nodes, row.first()):
			joined[place].nodes = append(joined[place].nodes, row.first())
		}
	}
	return joined
}

// nodeState is a node's, by its long and its short name.
type nodeState struct{ name, code string }

var (
	idleNode      = nodeState{"idle", "idle"}
	mixedNode     = nodeState{"mixed", "mix"}
	allocatedNode = nodeState{"allocated", "alloc"}
	drainingNode  = nodeState{"draining", "drng"}
	drainedNode   = nodeState{"drained", "drain"}
	downNode      = nodeState{"down*", "down*"}
	silentNode    = nodeState{"unknown*", "unk*"}
	nodeStates    = []nodeState{idleNode, mixedNode, allocatedNode, drainingNode, drainedNode, downNode, silentNode}
)

// nodeStateOf takes nil for the row of a partition that has no node.
func nodeStateOf(node *jobv1.Node) nodeState {
	switch {
	case node == nil:
		return nodeState{"n/a", "n/a"}
	case node.GetState() == jobv1.Node_STATE_UNREACHABLE:
		return downNode
	case node.GetState() != jobv1.Node_STATE_READY:
		return silentNode
	case node.GetDrained() && node.GetRunning() > 0:
		return drainingNode
	case node.GetDrained():
		return drainedNode
	case node.GetRunning() == 0:
		return idleNode
	case reservedCPUs(node) >= totalCPUs(node):
		return allocatedNode
	}
	return mixedNode
}

// nodeProblem says why a node takes no jobs, or returns "".
func nodeProblem(node *jobv1.Node) string {
	switch {
	case node != nil && node.GetState() != jobv1.Node_STATE_READY:
		return "Not responding"
	case node.GetDrained():
		return "Drained"
	}
	return ""
}

func totalCPUs(node *jobv1.Node) int { return int(node.GetCpus()) }

func reservedCPUs(node *jobv1.Node) int {
	return min(int(math.Ceil(node.GetReservedCpus())), totalCPUs(node))
}
