package fleet

import (
	"fmt"
	"maps"
	"slices"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/fleet/provisioner"
)

// List returns how the fleets stand, by pool. It includes a fleet that has left the config and still has instances.
func (f *Fleets) List() ([]*jobv1.Fleet, error) {
	stored, err := f.config.Queue.List()
	if err != nil {
		return nil, err
	}
	pools := f.config.Settings().Pools
	byPool := map[string]*jobv1.Fleet{}
	for name, settings := range pools {
		if settings.Kind().HasFleet() {
			byPool[name] = newStatus(settings.Fleet, nil)
			byPool[name].Pool = name
		}
	}
	for _, fleet := range stored {
		byPool[fleet.GetPool()] = fleet
	}

	var fleets []*jobv1.Fleet
	for _, name := range slices.Sorted(maps.Keys(byPool)) {
		fleet := byPool[name]
		slices.SortFunc(fleet.GetInstances(), provisioner.OldestFirst)
		switch {
		case pools[name].Kind().HasFleet():
			if err := f.addCurrentReason(fleet); err != nil {
				return nil, err
			}
		case slices.ContainsFunc(fleet.GetInstances(), stillExists):
			fleet.Reason = "nothing manages it"
			fleet.Problem = "it has left the config, so its instances stay; put it back with max_instances = 0 to delete them"
		default:
			continue
		}
		fleets = append(fleets, fleet)
	}
	return fleets, nil
}

func stillExists(instance *jobv1.Instance) bool {
	return instance.GetState() != jobv1.Instance_STATE_DELETED
}

// addCurrentReason makes a stored status tell what its manager cannot: that there is no manager, or that more jobs are
// waiting than the pool has slots.
func (f *Fleets) addCurrentReason(fleet *jobv1.Fleet) error {
	backlog, err := f.config.Queue.Backlog(fleet.GetPool())
	fleet.Demand = int32(backlog.Jobs)
	overflows := backlog.Jobs > 0 && backlog.Pool.Full()
	hasManager := fleet.GetNode() != "" || f.config.Membership.Name() == ""
	switch {
	case backlog.Pool.Restored:
		fleet.Reason = "its pool is paused since the server was restored from a backup, so nothing manages it"
	case overflows && backlog.Pool.AtMaxInstances():
		fleet.Reason = atMaxInstances(int(fleet.GetMaxInstances()))
	case overflows:
		fleet.Reason = fmt.Sprintf("its pool has no free slot, of %d", backlog.Pool.Slots)
	case !hasManager:
		fleet.Reason = "no node manages it"
	}
	return err
}
