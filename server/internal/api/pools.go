package api

import (
	"context"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

// poolHandler serves the PoolService.
type poolHandler struct {
	pools  *queue.Pools
	policy func() *policy.Policy
}

func (h *poolHandler) ListPools(context.Context, *jobv1.ListPoolsRequest) (*jobv1.ListPoolsResponse, error) {
	pools, err := h.list()
	return &jobv1.ListPoolsResponse{Pools: pools}, err
}

func (h *poolHandler) list() ([]*jobv1.Pool, error) {
	pools, err := h.pools.List()
	all := h.policy().Config
	for _, pool := range pools {
		settings, configured := all.Pools[pool.GetName()]
		if !configured {
			continue
		}
		pool.Runtime = settings.Runtime
		pool.Runtimes = all.RuntimesOf(settings)
		pool.Fallback = settings.Fallback
		pool.Image = settings.Image
		pool.Warm = int32(settings.Warm)
		pool.Files = settings.Files.Value
	}
	return pools, err
}

func (h *poolHandler) UpdatePool(ctx context.Context, request *jobv1.UpdatePoolRequest) (*jobv1.UpdatePoolResponse, error) {
	if request.Slots != nil && request.GetSlots() < 1 {
		return nil, invalid("a pool needs at least 1 slot; pause it to start nothing")
	}
	name := strings.ToLower(request.GetName())
	if err := h.pools.Update(name, request.Paused, request.Slots); err != nil {
		return nil, err
	}
	pools, err := h.list()
	if err != nil {
		return nil, err
	}
	for _, pool := range pools {
		if pool.GetName() == name {
			callerOf(ctx).audit("update-pool", "name", name, "paused", pool.GetPaused(), "slots", pool.GetSlots())
			return &jobv1.UpdatePoolResponse{Pool: pool}, nil
		}
	}
	return nil, queue.ErrNoPool // it has just left the config
}
