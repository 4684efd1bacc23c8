package scheduler

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	// upkeepPeriod is also how soon the queue notices what nothing tells it of: room on the disk, a
	// change to a user's entry, or a step of the clock.
	upkeepPeriod = time.Second
	sweepPeriod  = time.Minute
)

// keepTime ends delays and leases.
func (s *Scheduler) keepTime() {
	for {
		leases, spread := true, time.Duration(0)
		if s.member != nil {
			// Consumers cannot extend their leases during an outage. And one node is enough to end a delay.
			_, leases = s.member.InTouch()
			spread = rand.N(100 * time.Millisecond)
		}
		pause, err := s.Queue.Tick(leases, upkeepPeriod)
		if s.complain("end delays and leases", err); err != nil {
			pause = upkeepPeriod
		}
		select {
		case <-time.After(pause + spread):
		case <-s.due:
		case <-s.closed.Done():
			return
		}
	}
}

// keepTidy holds what is stored to its bounds. It is apart from keepTime, since it may wait long for the disk.
func (s *Scheduler) keepTidy() {
	s.complain("delete removed jobs' files", s.purgeAll())
	s.complain("pin the images of checkpoints", s.reconcilePins())
	var cursor int64 // at the last sweep; a watcher who keeps up is past it, whatever came since
	for ticks, sweeps := time.Tick(upkeepPeriod), time.Tick(sweepPeriod); ; {
		select {
		case <-ticks:
			s.complain("remove old jobs", s.expire())
			s.complain("hold stored output to its cap", s.config.Files.Deleting(s.evict))
		case <-s.littered:
			s.complain("delete removed jobs' files", s.purgeAll())
		case <-sweeps:
			s.complain("delete removed jobs' files", s.purgeAll())
			s.complain("remove old uploads", s.Depot.Tidy(s.closed))
			s.complain("remove the merged inputs of jobs that have ended", s.sweepMerged())
			s.complain("drop old events", s.Queue.ForgetEvents(cursor))
			cursor, _ = s.Queue.Cursor() // after an error the next sweep drops nothing
		case <-s.closed.Done():
			return
		}
	}
}

func (s *Scheduler) expire() error {
	retention := time.Duration(s.config.Policy().Config.Retention)
	if retention == 0 {
		return nil
	} else if count, err := s.Queue.Expire(time.Now().Add(-retention)); count == 0 {
		return err
	}
	return s.purgeAll()
}

// purgeAll goes on past a job whose files resist, and returns the last such error.
func (s *Scheduler) purgeAll() error {
	removals, err := s.Queue.Removals()
	for _, removal := range removals {
		if s.closed.Err() != nil || errors.Is(err, context.DeadlineExceeded) { // the archive hangs
			break
		} else if failure := s.purge(removal); failure != nil {
			err = failure
		}
	}
	return err
}
