package slurm

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jobd/jobd/client/internal/slurm/notation"
)

// accountingFields are those of sacct. The start of a name stands for the first that has it.
var accountingFields = []field[record]{
	{name: "Account", width: 10, value: record.account},
	{name: "AllocCPUS", width: 10, value: cpuCount},
	{name: "AllocNodes", width: 10, value: always[record]("1")},
	{name: "AllocTRES", width: 10, value: allocated},
	unmeasured("AveCPU"),
	unmeasured("AveDiskRead"),
	unmeasured("AveDiskWrite"),
	unmeasured("AveRSS"),
	unmeasured("AveVMSize"),
	{name: "Cluster", width: 10, value: always[record](clusterName)},
	{name: "Comment", width: 14, value: ofJob(record.comment)},
	{name: "Constraints", width: 19, value: ofJob(func(r record) string { return features(r.request().GetRequire(), "&") })},
	{name: "CPUTime", width: 10, value: func(r record) string { return notation.Long(r.elapsed() * time.Duration(r.cpus())) }},
	{name: "CPUTimeRAW", width: 10, value: func(r record) string { return fmt.Sprint(int(r.elapsed().Seconds()) * r.cpus()) }},
	unmeasured("DerivedExitCode"),
	{name: "Elapsed", width: 10, value: func(r record) string { return notation.Long(r.elapsed()) }},
	{name: "ElapsedRaw", width: 10, value: func(r record) string { return fmt.Sprint(int(r.elapsed().Seconds())) }},
	{name: "Eligible", width: 19, value: eligible},
	{name: "End", width: 19, value: func(r record) string { return formatTime(asTime(r.status.GetEndedAt()), "Unknown") }},
	{name: "ExitCode", width: 8, value: recordedExit},
	{name: "GID", width: 6, value: ofJob(func(r record) string { return r.unixAccount().gid })},
	{name: "Group", width: 9, value: ofJob(func(r record) string { return r.unixAccount().group })},
	{name: "JobID", width: -12, value: func(r record) string { return r.withStep(r.id()) }},
	{name: "JobIDRaw", width: -12, value: func(r record) string { return r.withStep(r.rawID()) }},
	{name: "JobName", width: 10, value: recordedName},
	{name: "MaxDiskRead", width: 12, value: measured(func(r record) string { return r.size(r.status.GetUsage().GetIoReadBytes(), "M") })},
	{name: "MaxDiskWrite", width: 12, value: measured(func(r record) string { return r.size(r.status.GetUsage().GetIoWriteBytes(), "M") })},
	{name: "MaxRSS", width: 10, value: measured(func(r record) string { return r.size(r.status.GetUsage().GetPeakMemoryBytes()>>10<<10, "K") })},
	unmeasured("MaxVMSize"),
	{name: "NCPUS", width: 10, value: cpuCount},
	{name: "NNodes", width: 8, value: always[record]("1")},
	{name: "NodeList", width: 15, value: func(r record) string { return cmp.Or(r.node, "None assigned") }},
	{name: "NTasks", width: 8, value: measured(taskCount)},
	{name: "Partition", width: 10, value: ofJob(record.partition)},
	{name: "Priority", width: 10, value: ofJob(func(r record) string { return fmt.Sprint(r.priority()) })},
	{name: "QOS", width: 10, value: ofJob(always[record](onlyQOS))},
	{name: "Reason", width: 22, value: ofJob(func(r record) string { return r.reason })},
	{name: "ReqCPUS", width: 8, value: cpuCount},
	{name: "ReqMem", width: 10, value: ofJob(func(r record) string { return r.size(r.job.GetReservedMemoryBytes(), "") })},
	{name: "ReqNodes", width: 8, value: always[record]("1")},
	{name: "ReqTRES", width: 10, value: ofJob(requested)},
	{name: "Start", width: 19, value: recordedStart},
	{name: "State", width: 10, value: recordedState},
	{name: "Submit", width: 19, value: record.submitted},
	{name: "Suspended", width: 10, value: func(r record) string { return notation.Long(r.status.GetPausedTime().AsDuration()) }},
	{name: "SystemComment", width: 15, value: ofJob(func(r record) string { return r.explanation() })},
	unmeasured("SystemCPU"),
	{name: "Timelimit", width: 10, value: ofJob(func(r record) string { return r.formatLimit(r.limit(), notation.Long) })},
	{name: "TimelimitRaw", width: 10, value: ofJob(func(r record) string { return r.formatLimit(r.limit(), wholeMinutes) })},
	{name: "TotalCPU", width: 10, value: func(r record) string { return notation.Precise(r.status.GetUsage().GetCpuTime().AsDuration()) }},
	{name: "UID", width: 6, value: ofJob(func(r record) string { return r.unixAccount().uid })},
	{name: "User", width: 9, value: ofJob(record.user)},
	unmeasured("UserCPU"),
	unmeasured("WCKey"),
	{name: "WorkDir", width: 20, value: ofJob(func(r record) string { return r.request().GetWorkdir() })},
}

// unmeasured returns a field that jobd has no value for. It is blank, as it is where Slurm does not gather it.
func unmeasured(name string) field[record] {
	return field[record]{name: name, width: max(10, len(name)), value: always[record]("")}
}

// ofJob returns a value that a step's record leaves blank.
func ofJob(value func(record) string) func(record) string {
	return func(r record) string {
		if r.step != "" {
			return ""
		}
		return value(r)
	}
}

// measured returns a value that only a step's record has.
func measured(value func(record) string) func(record) string {
	return func(r record) string {
		if r.step == "" || r.status.GetUsage() == nil {
			return ""
		}
		return value(r)
	}
}
