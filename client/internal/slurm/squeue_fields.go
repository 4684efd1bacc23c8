package slurm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jobd/jobd/client/internal/slurm/notation"
)

// onlyQOS is the quality of service of every job.
const onlyQOS = "normal"

// queueFields are those of squeue.
var queueFields = []field[entry]{
	{letter: "a", name: "Account", header: "ACCOUNT", value: func(e entry) string { return orNull(e.account()) }},
	{letter: "F", name: "ArrayJobID", header: "ARRAY_JOB_ID", value: entry.arrayID},
	{letter: "K", name: "ArrayTaskID", header: "ARRAY_TASK_ID", value: func(e entry) string { return cmp.Or(e.indexes(), "N/A") }},
	{letter: "B", name: "BatchHost", header: "EXEC_HOST", value: func(e entry) string { return cmp.Or(e.node, "n/a") }},
	{name: "Cluster", header: "CLUSTER", value: always[entry](clusterName)},
	{letter: "o", name: "Command", header: "COMMAND", value: entry.command},
	{letter: "k", name: "Comment", header: "COMMENT", value: func(e entry) string { return orNull(e.comment()) }},
	{name: "cpus-per-task", header: "CPUS_PER_TASK", value: func(e entry) string { return e.variable("SLURM_CPUS_PER_TASK") }},
	{letter: "E", name: "Dependency", header: "DEPENDENCY", value: func(e entry) string { return orNull(e.dependency) }},
	{letter: "e", name: "EndTime", header: "END_TIME", value: func(e entry) string { return formatTime(e.end(), "N/A") }},
	{letter: "x", name: "ExcNodes", header: "EXC_NODES", value: always[entry]("")},
	{name: "exit_code", header: "EXIT_CODE", value: func(e entry) string { return fmt.Sprint(exitOf(e.status).code<<8 | exitOf(e.status).signal) }},
	{letter: "f", name: "Feature", header: "FEATURES", value: func(e entry) string { return orNull(features(e.request().GetRequire(), "&")) }},
	{letter: "G", name: "GroupID", header: "GROUP", value: func(e entry) string { return e.unixAccount().gid }},
	{letter: "g", name: "GroupName", header: "GROUP", value: func(e entry) string { return e.unixAccount().group }},
	{letter: "i", name: "JobArrayID", header: "JOBID", value: entry.id},
	{letter: "A", name: "JobID", header: "JOBID", value: entry.rawID},
	{letter: "W", name: "Licenses", header: "LICENSES", value: always[entry]("(null)")},
	{letter: "c", name: "MinCpus", header: "MIN_CPUS", value: func(e entry) string { return fmt.Sprint(e.cpus()) }},
	{letter: "m", name: "MinMemory", header: "MIN_MEMORY", value: func(e entry) string { return notation.Size(e.job.GetReservedMemoryBytes(), "") }},
	{letter: "d", name: "MinTmpDisk", header: "MIN_TMP_DISK", value: always[entry]("0")},
	{letter: "j", name: "Name", header: "NAME", value: entry.name},
	{letter: "y", name: "Nice", header: "NICE", value: func(e entry) string { return fmt.Sprint(-e.request().GetPriority()) }},
	{letter: "N", name: "NodeList", header: "NODELIST", value: func(e entry) string { return e.node }},
	{letter: "C", name: "NumCPUs", header: "CPUS", value: func(e entry) string { return fmt.Sprint(e.cpus()) }},
	{letter: "D", name: "NumNodes", header: "NODES", value: always[entry]("1")},
	{name: "NumTasks", header: "TASKS", value: func(e entry) string { return e.variable("SLURM_NTASKS") }},
	{letter: "P", name: "Partition", header: "PARTITION", value: entry.partition},
	{letter: "p", name: "Priority", header: "PRIORITY", value: func(e entry) string { return fmt.Sprintf("%.14f", float64(e.priority())/(1<<32)) }},
	{letter: "Q", name: "PriorityLong", header: "PRIORITY", value: func(e entry) string { return fmt.Sprint(e.priority()) }},
	{letter: "q", name: "QOS", header: "QOS", value: always[entry](onlyQOS)},
	{letter: "r", name: "Reason", header: "REASON", value: func(e entry) string { return e.reason }},
	{letter: "R", name: "ReasonList", header: "NODELIST(REASON)", value: nodeOrReason},
	{letter: "n", name: "ReqNodes", header: "REQ_NODES", value: func(e entry) string { return e.request().GetRequire()["node"] }},
	{letter: "v", name: "Reservation", header: "RESERVATION", value: always[entry]("(null)")},
	{name: "RestartCnt", header: "RESTART_COUNT", value: func(e entry) string { return fmt.Sprint(e.status.GetAttempt() - 1) }},
	{letter: "Y", name: "SchedNodes", header: "SCHEDNODES", value: always[entry]("(null)")},
	{letter: "S", name: "StartTime", header: "START_TIME", value: func(e entry) string { return formatTime(e.start(), "N/A") }},
	{letter: "T", name: "State", header: "STATE", value: func(e entry) string { return e.state().name }},
	{letter: "t", name: "StateCompact", header: "ST", value: func(e entry) string { return e.state().code }},
	{name: "StdErr", header: "STDERR", value: entry.stderrFile},
	{name: "StdOut", header: "STDOUT", value: func(e entry) string { return e.job.GetStdoutFile() }},
	{letter: "V", name: "SubmitTime", header: "SUBMIT_TIME", value: entry.submitted},
	{letter: "L", name: "TimeLeft", header: "TIME_LEFT", uncut: true, value: func(e entry) string { return e.formatLimit(e.limit()-e.elapsed(), notation.Short) }},
	{letter: "l", name: "TimeLimit", header: "TIME_LIMIT", uncut: true, value: func(e entry) string { return e.formatLimit(e.limit(), notation.Short) }},
	{letter: "M", name: "TimeUsed", header: "TIME", uncut: true, value: func(e entry) string { return notation.Short(e.elapsed()) }},
	{name: "tres-alloc", header: "TRES_ALLOC", value: func(e entry) string { return e.resources("") }},
	{letter: "b", name: "tres-per-node", header: "TRES_PER_NODE", value: gpusPerNode},
	{letter: "U", name: "UserID", header: "UID", value: func(e entry) string { return e.unixAccount().uid }},
	{letter: "u", name: "UserName", header: "USER", value: entry.user},
	{letter: "w", name: "WCKey", header: "WCKEY", value: always[entry]("(null)")},
	{letter: "Z", name: "WorkDir", header: "WORK_DIR", value: func(e entry) string { return e.request().GetWorkdir() }},
}

func nodeOrReason(e entry) string {
	if e.node == "" || e.reason != "None" {
		return "(" + e.reason + ")"
	}
	return e.node
}

func gpusPerNode(e entry) string {
	if e.request().GetGpus() == 0 {
		return "N/A"
	}
	return fmt.Sprint("gres:gpu:", e.request().GetGpus())
}

// features writes some labels as --constraint takes them. The label that is a node's name is no feature.
func features(labels map[string]string, separator string) string {
	var all []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if name != "node" {
			all = append(all, strings.TrimSuffix(name+"="+labels[name], "=true"))
		}
	}
	return strings.Join(all, separator)
}
