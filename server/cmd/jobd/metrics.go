package main

import (
	"github.com/jobd/jobd/server/internal/api"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/store"
)

// metricsState returns what of the metrics is not counted as it happens. Without the database, that is only this
// node's own part.
func metricsState(d *daemon, parts *api.Config) metrics.State {
	state, err := storedState(parts)
	if err != nil {
		store.LogFailure(d.log, "read the queue's metrics", err)
		state = metrics.State{DatabaseDown: true}
	}
	state.Deliveries = parts.Courier.Deliveries()
	if d.worker == nil {
		return state
	}
	for _, attempt := range d.worker.Running() {
		state.StoredOutput += attempt.StoredOutput()
	}
	counters := d.worker.Counters()
	state.Output = counters.OutputBytes
	state.DroppedTrace = counters.DroppedEvents
	state.Runtimes = d.runtimes.Describe()
	state.Disk = new(d.worker.Disk())
	state.ImageCache = d.images.Size()
	return state
}

// storedState gives up at the first error, since each read may wait for as long as a scrape has.
func storedState(parts *api.Config) (state metrics.State, err error) {
	if !parts.Membership.Standing().InTouch {
		return state, store.ErrUnavailable
	}
	state.Pools, err = parts.Queue.Pools.List()
	if err != nil {
		return state, err
	}
	state.Running, err = parts.Queue.Pools.CountRunning()
	if err != nil {
		return state, err
	}
	output, err := parts.Queue.Outputs.ByOwner()
	if err != nil {
		return state, err
	}
	for _, bytes := range output {
		state.StoredOutput += bytes
	}
	state.Fleets, err = parts.Fleets.List()
	if err != nil {
		return state, err
	}
	state.Destinations, err = parts.Courier.Destinations()
	if err != nil {
		return state, err
	}
	state.Nodes, err = parts.Nodes.List()
	return state, err
}
