package api

import (
	"context"
	"os"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

// infoHandler says what the server can do.
type infoHandler struct {
	membership cluster.Membership
	nodes      *cluster.Nodes
	pools      *queue.Pools
	policy     func() *policy.Policy
	version    string
}

func (h *infoHandler) GetInfo(ctx context.Context, _ *jobv1.GetInfoRequest) (*jobv1.GetInfoResponse, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	p := h.policy().ForAdmission()
	user := callerOf(ctx).User
	defaults := admission.Defaults(p, user)
	info := &jobv1.GetInfoResponse{
		Version:       h.version,
		User:          user.GetName(),
		Hostname:      hostname,
		Node:          h.membership.Name(),
		RunAs:         defaults.GetRunAs(),
		DefaultLimits: defaults.GetLimits(),
		RemotePools:   p.RemotePools(),
	}
	if warning, _ := h.pools.RestoreWarning(); warning != "" { // the rest is of use even while the store is away
		info.Warnings = []string{warning}
	}
	if info.GetNode() == "" {
		describeHost(info, p)
		return info, nil
	}
	nodes, err := h.nodes.List()
	describeWorkers(info, slices.DeleteFunc(nodes, func(n *jobv1.Node) bool { return !n.GetWorker() }))
	return info, err
}

// describeHost fills in what a standalone server can do.
func describeHost(info *jobv1.GetInfoResponse, p *policy.Policy) {
	offer := p.Offer()
	info.Cgroups = offer.GetCgroups()
	info.Isolation = p.Host.Isolation == nil
	info.Tracing = offer.GetTracing()
	info.Runtimes = offer.GetRuntimes()
	info.Gpus = offer.GetGpus()
	info.BridgeProblem = offer.GetBridgeProblem()
	info.Warnings = append(info.Warnings, offer.GetWarnings()...)
	addDiskWarning(info, offer)
}

// describeWorkers fills in what any of a cluster's workers can do, and what each cannot.
func describeWorkers(info *jobv1.GetInfoResponse, workers []*jobv1.Node) {
	info.Isolation = true // a node cannot be a worker without it
	if len(workers) == 0 {
		info.Cgroups = "none"
		info.BridgeProblem = "the cluster has no worker"
		info.Warnings = append(info.Warnings, "the cluster has no worker, so jobs stay queued")
	}
	warned := map[string][]string{}
	for i, node := range workers {
		info.Tracing = info.GetTracing() || node.GetTracing()
		if info.GetCgroups() != "hybrid" {
			info.Cgroups = node.GetCgroups()
		}
		if i == 0 || node.GetBridgeProblem() == "" {
			info.BridgeProblem = node.GetBridgeProblem()
		}
		if len(node.GetGpus()) > len(info.GetGpus()) { // a job has those of one node
			info.Gpus = node.GetGpus()
		}
		info.Runtimes = bestRuntimes(info.GetRuntimes(), node.GetRuntimes())
		addDiskWarning(info, node)
		for _, warning := range node.GetWarnings() {
			warned[warning] = append(warned[warning], node.GetName())
		}
	}
	for warning, names := range warned {
		info.Warnings = append(info.Warnings, strings.Join(names, ", ")+": "+warning)
	}
	slices.Sort(info.GetWarnings())
}

func addDiskWarning(info *jobv1.GetInfoResponse, node *jobv1.Node) {
	warning := node.GetDiskWarning()
	if warning == "" {
		return
	}
	if node.GetName() != "" {
		warning = node.GetName() + ": " + warning
	}
	info.Warnings = append(info.Warnings, warning)
	info.DiskWarnings = append(info.DiskWarnings, warning)
}

// bestRuntimes joins two lists. Of a runtime that is in both, it keeps the entry with more capabilities.
func bestRuntimes(known, more []*jobv1.Runtime) []*jobv1.Runtime {
	for _, runtime := range more {
		i := slices.IndexFunc(known, func(r *jobv1.Runtime) bool { return r.GetName() == runtime.GetName() })
		switch {
		case i < 0:
			known = append(known, runtime)
		case len(runtime.GetCapabilities()) > len(known[i].GetCapabilities()):
			known[i] = runtime
		}
	}
	return known
}
