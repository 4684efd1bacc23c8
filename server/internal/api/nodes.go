package api

import (
	"context"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
)

// nodeHandler serves the NodeService.
type nodeHandler struct{ nodes *cluster.Nodes }

func (h *nodeHandler) ListNodes(ctx context.Context, _ *jobv1.ListNodesRequest) (*jobv1.ListNodesResponse, error) {
	nodes, err := h.nodes.List()
	if !callerOf(ctx).IsAdmin() {
		for _, node := range nodes {
			node.Pressure = nil // it names other users
		}
	}
	return &jobv1.ListNodesResponse{Nodes: nodes}, err
}

func (h *nodeHandler) UpdateNode(ctx context.Context, request *jobv1.UpdateNodeRequest) (*jobv1.UpdateNodeResponse, error) {
	name := strings.ToLower(request.GetName())
	if request.Drained != nil {
		if err := h.nodes.SetDrained(name, request.GetDrained()); err != nil {
			return nil, err
		}
		callerOf(ctx).audit("update-node", "name", name, "drained", request.GetDrained())
	}
	node, err := h.nodes.Find(name)
	return &jobv1.UpdateNodeResponse{Node: node}, err
}

func (h *nodeHandler) RemoveNode(ctx context.Context, request *jobv1.RemoveNodeRequest) (*jobv1.RemoveNodeResponse, error) {
	name := strings.ToLower(request.GetName())
	if err := h.nodes.Remove(name); err != nil {
		return nil, err
	}
	callerOf(ctx).audit("remove-node", "name", name)
	return &jobv1.RemoveNodeResponse{}, nil
}
