package placement

import "maps"

// A job that reserves no memory still needs some. It starts only while the host could give it all of its limit, beside
// the reservations and what the other such jobs are expected to need. See [Pressure.Unreserved].

const (
	// leastExpected is the least that is expected of such a job, however little the reservations leave.
	leastExpected = 16 << 20
	// Unreserved memory of up to 1/negligibleFraction of the host's holds up no job that reserves its own. Otherwise one
	// sleeper could keep a job that wants all the memory waiting for good.
	negligibleFraction = 16
)

// expectedOf returns how much memory must be free for a job with an unreserved limit. unclaimed is what the reservations
// leave. If that is less than the limit, most of it will do, since the job could otherwise not start beside them at all.
func expectedOf(limit, unclaimed int64) int64 {
	return min(limit, max(leastExpected, unclaimed/8*7))
}

// needOf returns what must be free on the host for a job to start.
func (h *host) needOf(j Job) amount {
	need := amountOf(j.Size)
	unreserved := h.room.used[expectedMemory] - h.room.used[reservedMemory]
	switch {
	case j.UnreservedMemory > 0:
		need[expectedMemory] = expectedOf(j.UnreservedMemory, h.Capacity.Memory-h.room.used[reservedMemory])
	case unreserved > h.Capacity.Memory/negligibleFraction || h.keepsExpectedMemory():
		need[expectedMemory] = need[reservedMemory]
	}
	return need
}

func (h *host) keepsExpectedMemory() bool {
	for _, k := range h.room.waiters {
		if k.amount[expectedMemory] > 0 {
			return true
		}
	}
	return false
}

// takenBy returns what a job takes of the host once it has started.
func takenBy(j Job) amount {
	taken := amountOf(j.Size)
	taken[expectedMemory] = taken[reservedMemory] + j.UnreservedMemory
	return taken
}

// fitsOwnersMemory reports whether a job that reserves no memory fits within its owner's total on the host.
func (h *host) fitsOwnersMemory(lane *cursor, j Job) bool {
	total := lane.owner.capacity[reservedMemory]
	if total == 0 || j.UnreservedMemory == 0 {
		return true
	}
	reserved := lane.owner.used[reservedMemory]
	taken := reserved + h.UnreservedBy[lane.key.Owner]
	return taken == 0 || expectedOf(j.UnreservedMemory, total-reserved) <= total-taken
}

// expectMemory counts a job that starts toward its owner's unreserved memory on the host.
func (h *host) expectMemory(lane *cursor, j Job) {
	if lane.owner.capacity[reservedMemory] == 0 {
		return
	}
	byOwner := map[string]int64{} // the snapshot's own map must stay as it is
	maps.Copy(byOwner, h.UnreservedBy)
	byOwner[lane.key.Owner] += j.UnreservedMemory
	h.UnreservedBy = byOwner
}
