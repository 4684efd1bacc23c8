package scheduler

import (
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/store"
)

// State returns what of the metrics is not counted as it happens. Without the database, that is only this node's own part.
func (s *Scheduler) State() metrics.State {
	state, err := s.storedState()
	if err != nil {
		s.complain("read the queue's metrics", err)
		state = metrics.State{DatabaseDown: true}
	}
	if s.config.Worker == nil {
		return state
	}
	for _, attempt := range s.config.Worker.Running() {
		state.StoredOutput += attempt.StoredOutput()
	}
	state.Runtimes, state.ImageCache = s.config.Policy().Runtimes.Describe(), s.config.Images.Size()
	counters := s.config.Worker.Counters()
	state.Output, state.DroppedTrace = counters.OutputBytes, counters.DroppedEvents
	return state
}

// storedState gives up at the first error, since each read may wait for as long as a scrape has.
func (s *Scheduler) storedState() (state metrics.State, err error) {
	if s.member != nil {
		if inTouch, _ := s.member.InTouch(); !inTouch {
			return state, store.ErrUnavailable
		}
	}
	state.Pools, err = s.Queue.Pools()
	if err == nil {
		state.Running, err = s.Queue.CountRunning()
	}
	if err == nil {
		state.StoredOutput, err = s.Queue.StoredOutput()
	}
	if err == nil {
		state.Fleets, err = s.Fleets.List()
	}
	if err == nil {
		state.Nodes, err = s.Queue.Nodes()
	}
	return state, err
}
