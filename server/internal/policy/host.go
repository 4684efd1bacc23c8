package policy

import (
	"maps"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

// forAnyNode reports whether the policy stands for no one host, as [Policy.ForAdmission]'s does in a cluster.
func (p *Policy) forAnyNode() bool { return p.worker == nil && p.Config.Database != "" }

// Devices returns what a job needs in order to use some CDI devices. A policy for any node leaves that to the launch.
func (p *Policy) Devices(names []string) (worker.Devices, error) {
	if p.forAnyNode() {
		return worker.Devices{}, nil
	}
	return p.Runtimes.Devices(names)
}

// Resources returns the part of this node's offer that placement needs on a standalone server. It is quick.
func (p *Policy) Resources() *jobv1.Node {
	return &jobv1.Node{
		Cpus:        p.Capacity.CPUs,
		MemoryBytes: p.Capacity.MemoryBytes,
		Gpus:        p.Runtimes.GPUs(),
		Labels:      p.Config.NodeLabels(),
	}
}

// Offer returns all that this node's worker has and can do, or an empty offer if there is no worker.
func (p *Policy) Offer() *jobv1.Node {
	if p.worker == nil {
		return &jobv1.Node{}
	}
	offer := p.Resources()
	offer.Worker = true
	offer.Pools = p.Config.OwnPools()
	offer.Runtimes = p.Runtimes.Describe()
	offer.BridgeProblem = p.BridgeProblem()
	offer.Cgroups = p.Host.Cgroups
	offer.Tracing = p.Host.Tracing == nil
	offer.IoLimits = p.Host.IOLimit == nil
	offer.DiskWarning = p.DiskWarning()
	offer.Warnings = slices.Concat(p.Warnings, p.Runtimes.Warnings())
	return offer
}

// DiskWarning says what this node's disk is running out of, if anything.
func (p *Policy) DiskWarning() string {
	if p.worker == nil {
		return ""
	}
	return p.worker.Disk().Warning()
}

// RemotePools describes the pools whose jobs run on other machines, by name.
func (p *Policy) RemotePools() []*jobv1.RemotePool {
	var described []*jobv1.RemotePool
	for _, name := range slices.Sorted(maps.Keys(p.Config.Pools)) {
		settings := p.Config.Pools[name]
		if !settings.Kind().RunsRemotely() {
			continue
		}
		can := settings.StandIn().Capabilities()
		described = append(described, &jobv1.RemotePool{
			Name:         name,
			Runtime:      settings.Runtime,
			Fleet:        settings.Kind().HasFleet(),
			Capabilities: can.Names(),
			Unenforced:   unenforced(can.Enforces),
		})
	}
	return described
}

// unenforced names the limits that a remote runtime cannot hold a job to.
func unenforced(enforces worker.Enforced) []string {
	var names []string
	if !enforces.CPULimit {
		names = append(names, "cpus")
	}
	if !enforces.MemoryLimit {
		names = append(names, "memory")
	}
	names = append(names, "io", "disk")
	if !enforces.PidsLimit {
		names = append(names, "pids")
	}
	if !enforces.Isolation {
		names = append(names, "isolation")
	}
	return names
}
