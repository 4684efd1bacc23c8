package worker

import (
	"time"

	"github.com/jobd/jobd/worker/internal/control"
)

// Renew moves [Spec.Lease] to a later time, or gives an attempt a lease. It cannot undo one that has run out.
func (a *Attempt) Renew(lease time.Time) {
	if !lease.IsZero() {
		a.shim.send(control.Command{Lease: leaseOn(control.Uptime, lease), BootLease: leaseOn(control.BootTime, lease)})
	}
}

// LeaseLeft is [time.Until] for a lease. It counts the time that the machine has been suspended, which only the wall clock does.
func LeaseLeft(lease time.Time) time.Duration {
	return min(time.Until(lease), time.Until(lease.Round(0)))
}

// leaseOn returns a lease's end as a reading of a clock, or 0 for no lease. It reads the clocks in such an order that
// a pause in between makes the result earlier.
func leaseOn(clock func() time.Duration, lease time.Time) time.Duration {
	if lease.IsZero() {
		return 0
	}
	now := clock()
	return max(1, now+LeaseLeft(lease))
}
