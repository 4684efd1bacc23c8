package api

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

const hybridIO = "on this host (cgroup v1) I/O limits and counters cover reads, and direct and synced writes, but not buffered writes"

// Defaults is what a job gets unless it asks otherwise, less what the host cannot enforce.
type Defaults struct {
	Host     worker.Host
	Limits   *jobv1.Limits
	RunAs    string
	Warnings []string
}

// NewDefaults fits the configured defaults to the worker's host.
func NewDefaults(w *worker.Worker, limits worker.Limits, runAs string) (*Defaults, error) {
	host := w.Host()
	d := &Defaults{Host: host, RunAs: cmp.Or(runAs, host.RunAs)}
	limits.CPUs = enforceable(d, "CPU", limits.CPUs, host.CPULimit)
	limits.MemoryBytes = enforceable(d, "memory", limits.MemoryBytes, host.MemoryLimit)
	limits.IOBytesPerSecond = enforceable(d, "I/O", limits.IOBytesPerSecond, host.IOLimit)
	limits.Pids = enforceable(d, "pids", limits.Pids, host.PidsLimit)
	if host.Cgroups == "hybrid" && host.IOLimit == nil {
		d.Warnings = append(d.Warnings, hybridIO)
	}
	if host.Isolation != nil {
		d.Warnings = append(d.Warnings, fmt.Sprintf("jobs are not isolated, and see the host's processes, network and /tmp, and jobd's state: %v", host.Isolation))
	}
	if host.Tracing != nil {
		d.Warnings = append(d.Warnings, fmt.Sprintf("jobs are not traced: %v", host.Tracing))
	}
	d.Limits = &jobv1.Limits{
		Cpus: &limits.CPUs, MemoryBytes: &limits.MemoryBytes, IoBytesPerSecond: &limits.IOBytesPerSecond,
		Pids: &limits.Pids, OutputBytes: &limits.OutputBytes,
	}
	if err := w.Check(worker.Spec{Program: "true", Limits: limits, RunAs: d.RunAs}); err != nil {
		return nil, fmt.Errorf("no job could run with these defaults: %w", err)
	}
	return d, nil
}

func enforceable[T int64 | float64](d *Defaults, name string, limit T, missing error) T {
	if missing == nil {
		return limit
	}
	d.Warnings = append(d.Warnings, fmt.Sprintf("%s limits are not enforced: %v", name, missing))
	return 0
}

// apply fills in what a request leaves open. It returns warnings about what the request named.
func (d *Defaults) apply(request *jobv1.RunJobRequest) (warnings []string) {
	if request.GetLimits().GetIoBytesPerSecond() > 0 && d.Host.Cgroups == "hybrid" {
		warnings = append(warnings, hybridIO)
	}
	limits := proto.CloneOf(d.Limits)
	proto.Merge(limits, request.GetLimits())
	request.Limits, request.RunAs = limits, cmp.Or(request.GetRunAs(), d.RunAs)
	network, tmp := jobv1.Network_NETWORK_NONE, jobv1.Tmp_TMP_PRIVATE
	if d.Host.Isolation != nil {
		network, tmp = jobv1.Network_NETWORK_HOST, jobv1.Tmp_TMP_HOST
	}
	request.Network, request.Tmp = cmp.Or(request.GetNetwork(), network), cmp.Or(request.GetTmp(), tmp)
	return warnings
}
