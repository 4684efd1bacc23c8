package slurm

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/jobd/jobd/client/internal/slurm/notation"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// summingFields are the letters of those that list or add up a row's nodes.
var summingFields = []string{"A", "C", "D", "F", "N"}

// nodeFields are those of sinfo. jobd knows nothing of sockets, so each CPU counts as one.
var nodeFields = []field[nodeRow]{
	{letter: "a", name: "Available", header: "AVAIL", value: availability},
	{name: "Cluster", header: "CLUSTER", value: always[nodeRow](clusterName)},
	{letter: "Y", name: "Cores", header: "CORES", value: always[nodeRow]("1")},
	{letter: "c", name: "CPUs", header: "CPUS", value: func(r nodeRow) string { return fmt.Sprint(totalCPUs(r.first())) }},
	{letter: "O", name: "CPUsLoad", header: "CPU_LOAD", value: always[nodeRow]("N/A")},
	{letter: "C", name: "CPUsState", header: "CPUS(A/I/O/T)", value: func(r nodeRow) string { return r.countCPUs().String() }},
	{letter: "L", name: "DefaultTime", header: "DEFAULTTIME", value: always[nodeRow]("n/a")},
	{letter: "d", name: "Disk", header: "TMP_DISK", value: always[nodeRow]("0")},
	{letter: "f", name: "Features", header: "AVAIL_FEATURES", value: nodeFeatures},
	{letter: "b", name: "Features_Act", header: "ACTIVE_FEATURES", value: nodeFeatures},
	{letter: "e", name: "FreeMem", header: "FREE_MEM", value: always[nodeRow]("N/A")},
	{letter: "G", name: "Gres", header: "GRES", value: func(r nodeRow) string { return nodeGPUs(r.first()) }},
	{letter: "g", name: "Groups", header: "GROUPS", value: always[nodeRow]("all")},
	{letter: "m", name: "Memory", header: "MEMORY", value: func(r nodeRow) string { return fmt.Sprint(r.first().GetMemoryBytes() / notation.Mebibyte) }},
	{letter: "A", name: "NodeAI", header: "NODES(A/I)", value: func(r nodeRow) string { return fmt.Sprint(r.countNodes().allocated, "/", r.countNodes().idle) }},
	{letter: "F", name: "NodeAIOT", header: "NODES(A/I/O/T)", value: func(r nodeRow) string { return r.countNodes().String() }},
	{letter: "o", name: "NodeAddr", header: "NODE_ADDR", value: func(r nodeRow) string { return r.first().GetName() }},
	{letter: "n", name: "NodeHost", header: "HOSTNAMES", value: func(r nodeRow) string { return r.first().GetName() }},
	{letter: "N", name: "NodeList", header: "NODELIST", value: func(r nodeRow) string { return nodeNames(r.nodes) }},
	{letter: "D", name: "Nodes", header: "NODES", value: func(r nodeRow) string { return fmt.Sprint(len(r.nodes)) }},
	{letter: "h", name: "OverSubscribe", header: "OVERSUBSCRIBE", value: always[nodeRow]("NO")},
	{letter: "P", name: "Partition", header: "PARTITION", value: markedPartition},
	{letter: "R", name: "PartitionName", header: "PARTITION", value: func(r nodeRow) string { return r.pool.GetName() }},
	{letter: "E", name: "Reason", header: "REASON", value: func(r nodeRow) string { return cmp.Or(nodeProblem(r.first()), "none") }},
	{letter: "r", name: "Root", header: "ROOT", value: always[nodeRow]("no")},
	{letter: "s", name: "Size", header: "JOB_SIZE", value: always[nodeRow]("1")},
	{letter: "z", name: "SocketCoreThread", header: "S:C:T", value: func(r nodeRow) string { return fmt.Sprint(totalCPUs(r.first()), ":1:1") }},
	{letter: "X", name: "Sockets", header: "SOCKETS", value: func(r nodeRow) string { return fmt.Sprint(totalCPUs(r.first())) }},
	{letter: "t", name: "StateCompact", header: "STATE", value: func(r nodeRow) string { return nodeStateOf(r.first()).code }},
	{letter: "T", name: "StateLong", header: "STATE", value: func(r nodeRow) string { return nodeStateOf(r.first()).name }},
	{letter: "Z", name: "Threads", header: "THREADS", value: always[nodeRow]("1")},
	{letter: "l", name: "Time", header: "TIMELIMIT", value: always[nodeRow]("infinite")},
	{letter: "H", name: "TimeStamp", header: "TIMESTAMP", value: always[nodeRow]("Unknown")},
	{letter: "u", name: "User", header: "USER", value: always[nodeRow]("Unknown")},
	{letter: "w", name: "Weight", header: "WEIGHT", value: always[nodeRow]("1")},
}

func availability(r nodeRow) string {
	if r.pool.GetPaused() {
		return "down"
	}
	return "up"
}

func markedPartition(r nodeRow) string {
	if r.isDefault {
		return r.pool.GetName() + "*"
	}
	return r.pool.GetName()
}

func nodeFeatures(r nodeRow) string { return orNull(features(r.first().GetLabels(), ",")) }

func nodeGPUs(node *jobv1.Node) string {
	count := len(node.GetGpus())
	switch kind := node.GetLabels()[gpuLabel]; {
	case count == 0:
		return orNull("")
	case kind != "":
		return fmt.Sprint("gpu:", kind, ":", count)
	}
	return fmt.Sprint("gpu:", count)
}

func nodeNames(nodes []*jobv1.Node) string {
	var names []string
	for _, node := range nodes {
		names = append(names, node.GetName())
	}
	return strings.Join(names, ",")
}

// tally counts nodes or CPUs by their state.
type tally struct{ allocated, idle, other int }

func (t tally) String() string {
	return fmt.Sprintf("%d/%d/%d/%d", t.allocated, t.idle, t.other, t.allocated+t.idle+t.other)
}

func (r nodeRow) countNodes() (t tally) {
	for _, node := range r.nodes {
		switch nodeStateOf(node) {
		case mixedNode, allocatedNode, drainingNode:
			t.allocated++
		case idleNode:
			t.idle++
		default:
			t.other++
		}
	}
	return t
}

func (r nodeRow) countCPUs() (t tally) {
	for _, node := range r.nodes {
		free := totalCPUs(node) - reservedCPUs(node)
		t.allocated += reservedCPUs(node)
		if nodeProblem(node) == "" {
			t.idle += free
		} else {
			t.other += free
		}
	}
	return t
}
