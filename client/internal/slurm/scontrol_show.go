package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jobd/jobd/client/internal/escape"
	"github.com/jobd/jobd/client/internal/slurm/notation"
	"github.com/jobd/jobd/client/internal/slurm/options"
	"github.com/jobd/jobd/client/internal/slurm/task"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// show takes ENTITY [NAME] and ENTITY=NAME.
func show(ctx context.Context, c *call, args []string) error {
	entity, name, _ := strings.Cut(strings.Join(args, "="), "=")
	entity = strings.TrimSuffix(strings.ToLower(entity), "s")
	if entity == "hostname" {
		return showHostnames(c, cmp.Or(name, os.Getenv("SLURM_JOB_NODELIST")))
	}
	printer := map[string]func(context.Context, *call, *server, string) error{
		"job": showJobs, "jobid": showJobs, "partition": showPartitions, "node": showNodes, "config": showConfig, "conf": showConfig,
	}[entity]
	if printer == nil {
		return fmt.Errorf("invalid entity %.40q for show; it takes job, partition, node, config and hostnames", entity)
	}
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	return printer(ctx, c, s, name)
}

func showHostnames(c *call, list string) error {
	hosts, err := notation.ExpandHosts(options.Split(list))
	if err == nil && len(hosts) == 0 {
		return errors.New("the list of hosts is empty")
	}
	for _, host := range hosts {
		fmt.Fprintln(c.out, escape.Printable(host))
	}
	return err
}

// printRecord prints some lines of KEY=VALUE as a paragraph or, with --oneliner, as one line. It leaves out empty lines.
func (c *call) printRecord(lines ...string) {
	lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" })
	for i, line := range lines {
		lines[i] = escape.Printable(line)
	}
	if c.flags.Has("oneliner") {
		fmt.Fprintln(c.out, strings.Join(lines, " "))
		return
	}
	fmt.Fprint(c.out, strings.Join(lines, "\n   "), "\n\n")
}

// ifSet returns KEY=VALUE, or "" if there is no value.
func ifSet(key, value string) string {
	if value == "" {
		return ""
	}
	return key + "=" + value
}

func showJobs(ctx context.Context, c *call, s *server, list string) error {
	ids, err := parseIDs(list)
	if err != nil {
		return err
	}
	wanted := criteria{ids: ids, endedSince: allTime}
	if len(ids) == 0 {
		wanted.endedSince = time.Now().Add(-minJobAge)
	}
	entries, err := finder{s, wanted}.entries(ctx)
	switch {
	case err != nil:
		return err
	case len(entries) == 0 && len(ids) > 0:
		return errInvalidJobID
	case len(entries) == 0:
		fmt.Fprintln(c.out, "No jobs in the system")
	}
	if err := cmp.Or(s.describeDependencies(ctx, entries), s.refineReasons(ctx, entries)); err != nil {
		return err
	}
	for _, e := range entries {
		c.printRecord(describeJob(e)...)
	}
	return nil
}

func describeJob(e entry) []string {
	array := ""
	if e.isOfArray() {
		array = fmt.Sprintf(" ArrayJobId=%s ArrayTaskId=%s", e.arrayID(), e.indexes())
	}
	if e.throttle() > 0 {
		array += fmt.Sprint(" ArrayTaskThrottle=", e.throttle())
	}
	flag := map[bool]int{true: 1}
	account := e.unixAccount()
	isBatch := !e.request().GetStdin()
	return []string{
		fmt.Sprintf("JobId=%s%s JobName=%s", e.rawID(), array, e.name()),
		fmt.Sprintf("UserId=%s(%s) GroupId=%s(%s) MCS_label=N/A", e.user(), account.uid, account.group, account.gid),
		fmt.Sprintf("Priority=%d Nice=%d Account=%s QOS=%s", e.priority(), -e.request().GetPriority(), orNull(e.account()), onlyQOS),
		fmt.Sprintf("JobState=%s Reason=%s Dependency=%s", e.state().name, e.reason, orNull(e.dependency)),
		fmt.Sprintf("Requeue=%d Restarts=%d BatchFlag=%d Reboot=0 ExitCode=%v",
			flag[isBatch && e.mayRequeue()], e.status.GetAttempt()-1, flag[isBatch], exitOf(e.status)),
		fmt.Sprintf("RunTime=%s TimeLimit=%s TimeMin=N/A", notation.Long(e.elapsed()), e.formatLimit(e.limit(), notation.Long)),
		fmt.Sprintf("SubmitTime=%s EligibleTime=%s", e.submitted(), eligible(record{entry: e})),
		fmt.Sprintf("StartTime=%s EndTime=%s Deadline=N/A", formatTime(e.start(), "Unknown"), formatTime(e.end(), "Unknown")),
		"Partition=" + e.partition(),
		fmt.Sprintf("ReqNodeList=%s ExcNodeList=(null)", orNull(e.request().GetRequire()["node"])),
		"NodeList=" + e.node,
		ifSet("BatchHost", e.node),
		fmt.Sprintf("NumNodes=1 NumCPUs=%d NumTasks=%s CPUs/Task=%s ReqB:S:C:T=0:0:*:*",
			e.cpus(), e.variable("SLURM_NTASKS"), e.variable("SLURM_CPUS_PER_TASK")),
		fmt.Sprintf("TRES=%s,billing=%d", e.resources(""), e.cpus()),
		fmt.Sprintf("MinCPUsNode=%d MinMemoryNode=%s MinTmpDiskNode=0", e.cpus(), notation.Size(e.job.GetReservedMemoryBytes(), "")),
		fmt.Sprintf("Features=%s DelayBoot=00:00:00", orNull(features(e.request().GetRequire(), "&"))),
		"Command=" + e.command(),
		"WorkDir=" + e.request().GetWorkdir(),
		ifSet("SystemComment", e.explanation()),
		ifSet("Comment", e.comment()),
		"StdErr=" + cmp.Or(e.stderrFile(), os.DevNull),
		"StdOut=" + cmp.Or(e.job.GetStdoutFile(), os.DevNull),
	}
}

func showPartitions(ctx context.Context, c *call, s *server, name string) error {
	rows, err := s.nodeRows(ctx)
	rows = slices.DeleteFunc(rows, func(row nodeRow) bool { return !allows(options.Split(name), row.pool.GetName()) })
	if err == nil && len(rows) == 0 {
		return fmt.Errorf("partition %.40s not found", name)
	}
	byPartition, _ := parsePercentFormat("%R", nodeFields) // which is a valid format
	for _, row := range joinRows(rows, byPartition) {
		cpus := int(row.pool.GetCpus())
		c.printRecord(
			"PartitionName="+row.pool.GetName(),
			"AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL",
			"AllocNodes=ALL Default="+map[bool]string{true: "YES", false: "NO"}[row.isDefault]+" QoS=N/A",
			"DefaultTime=NONE",
			"MaxNodes=1 MaxTime=UNLIMITED MinNodes=0 MaxCPUsPerNode=UNLIMITED",
			"Nodes="+orNull(nodeNames(row.nodes)),
			fmt.Sprintf("State=%s TotalCPUs=%d TotalNodes=%d", strings.ToUpper(availability(row)), cpus, len(row.nodes)),
			"DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
			fmt.Sprintf("TRES=cpu=%d,mem=%s,node=%d,billing=%[1]d", cpus, memorySize(row.pool.GetMemoryBytes()), len(row.nodes)),
		)
	}
	return err
}

func memorySize(bytes int64) string {
	return notation.Size(bytes/notation.Mebibyte*notation.Mebibyte, "")
}

func showNodes(ctx context.Context, c *call, s *server, list string) error {
	names, err := notation.ExpandHosts(options.Split(list))
	if err != nil {
		return err
	}
	pools, err := s.usablePools(ctx)
	if err != nil {
		return err
	}
	nodes, err := s.workers(ctx, pools)
	nodes = slices.DeleteFunc(nodes, func(node *jobv1.Node) bool { return !allows(names, node.GetName()) })
	if err == nil && len(nodes) < len(names) {
		return fmt.Errorf("node %.40s not found", list)
	}
	for _, node := range nodes {
		c.printRecord(
			"NodeName="+node.GetName(),
			fmt.Sprintf("CPUAlloc=%d CPUEfctv=%d CPUTot=%[2]d", reservedCPUs(node), totalCPUs(node)),
			"AvailableFeatures="+orNull(features(node.GetLabels(), ",")),
			"Gres="+nodeGPUs(node),
			fmt.Sprintf("RealMemory=%d AllocMem=%d", node.GetMemoryBytes()/notation.Mebibyte, node.GetReservedMemoryBytes()/notation.Mebibyte),
			"State="+strings.ToUpper(nodeStateOf(node).name),
			"Partitions="+strings.Join(node.GetPools(), ","),
			ifSet("Reason", nodeProblem(node)),
		)
	}
	return err
}

// showConfig has those of Slurm's settings that have a meaning here.
func showConfig(_ context.Context, c *call, s *server, _ string) error {
	fmt.Fprintln(c.out, "Configuration data as of", formatTime(time.Now(), ""))
	for _, setting := range [][2]string{
		{"AccountingStorageEnforce", "none"},
		{"AccountingStorageType", "accounting_storage/jobd"},
		{"ClusterName", clusterName},
		{"DefMemPerNode", "UNLIMITED"},
		{"DependencyParameters", "kill_invalid_depend"},
		{"JobFileAppend", "0"},
		{"JobRequeue", "0"},
		{"KillWait", fmt.Sprint(task.Grace.Seconds(), " sec")},
		{"MaxArraySize", fmt.Sprint(notation.MaxIndexes)},
		{"MinJobAge", fmt.Sprint(minJobAge.Seconds(), " sec")},
		{"MpiDefault", "none"},
		{"SlurmctldHost[0]", s.hostname()},
		{"SLURM_VERSION", version},
	} {
		fmt.Fprintf(c.out, "%-23s = %s\n", setting[0], setting[1])
	}
	fmt.Fprint(c.out, "\n", s.describeUp(), "\n")
	return nil
}
