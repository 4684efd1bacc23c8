package api

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"connectrpc.com/grpchealth"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
)

func (s *service) ListNodes(context.Context, *jobv1.ListNodesRequest) (*jobv1.ListNodesResponse, error) {
	nodes, err := s.Scheduler.Queue.Nodes()
	return &jobv1.ListNodesResponse{Nodes: nodes}, err
}

func (s *service) UpdateNode(ctx context.Context, request *jobv1.UpdateNodeRequest) (*jobv1.UpdateNodeResponse, error) {
	name := strings.ToLower(request.GetName())
	if request.Drained != nil {
		if err := s.Scheduler.Queue.Drain(name, request.GetDrained()); err != nil {
			return nil, err
		}
		s.audit(ctx, "update-node", "name", name, "drained", request.GetDrained())
	}
	node, err := s.Scheduler.Queue.FindNode(name)
	return &jobv1.UpdateNodeResponse{Node: node}, err
}

func (s *service) RemoveNode(ctx context.Context, request *jobv1.RemoveNodeRequest) (*jobv1.RemoveNodeResponse, error) {
	name := strings.ToLower(request.GetName())
	if err := s.Scheduler.Queue.RemoveNode(name); err != nil {
		return nil, err
	}
	s.audit(ctx, "remove-node", "name", name)
	return &jobv1.RemoveNodeResponse{}, nil
}

// describeWorkers fills in what any of a cluster's can do, and what each cannot.
func (s *service) describeWorkers(info *jobv1.GetInfoResponse) error {
	nodes, err := s.Scheduler.Queue.Nodes()
	nodes = slices.DeleteFunc(nodes, func(n *jobv1.Node) bool { return !n.GetWorker() })
	info.Cgroups, info.Isolation, info.BridgeProblem = "none", true, "the cluster has no worker"
	if len(nodes) == 0 {
		info.Warnings = append(info.Warnings, "the cluster has no worker, so jobs stay queued")
	}
	warned := map[string][]string{}
	for i, node := range nodes {
		if info.Tracing = info.GetTracing() || node.GetTracing(); info.GetCgroups() != "hybrid" {
			info.Cgroups = node.GetCgroups()
		}
		if i == 0 || node.GetBridgeProblem() == "" {
			info.BridgeProblem = node.GetBridgeProblem()
		}
		if len(node.GetGpus()) > len(info.GetGpus()) { // a job has those of one node
			info.Gpus = node.GetGpus()
		}
		for _, runtime := range node.GetRuntimes() {
			if at := slices.IndexFunc(info.GetRuntimes(), func(r *jobv1.Runtime) bool { return r.GetName() == runtime.GetName() }); at < 0 {
				info.Runtimes = append(info.Runtimes, runtime)
			} else if len(runtime.GetCapabilities()) > len(info.GetRuntimes()[at].GetCapabilities()) {
				info.Runtimes[at] = runtime
			}
		}
		for _, warning := range node.GetWarnings() {
			warned[warning] = append(warned[warning], node.GetName())
		}
	}
	for warning, names := range warned {
		info.Warnings = append(info.Warnings, strings.Join(names, ", ")+": "+warning)
	}
	slices.SortFunc(info.GetWarnings(), cmp.Compare)
	return err
}

// health is not serving while a node has lost its database, and during a shutdown.
type health struct{ *service }

func (h health) Check(ctx context.Context, request *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	response, err := grpchealth.NewStaticChecker(jobv1connect.JobServiceName).Check(ctx, request)
	if err == nil && !h.Scheduler.Serving() {
		response.Status = grpchealth.StatusNotServing
	}
	return response, err
}
