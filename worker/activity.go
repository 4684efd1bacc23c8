package worker

import (
	"sync"
	"time"
)

// growthStep is how much an attempt's peak of memory must rise to count as growth.
const growthStep = 1 << 20

// activity is what this worker's readings have shown of a running attempt. The final peaks are the shim's.
type activity struct {
	mu sync.Mutex // guards the rest

	peak, peakCache int64
	// needed and cpuTime are from the last reading.
	needed  int64
	cpuTime time.Duration
	readAt  time.Time
	// busyAt is the last reading at which cpuTime had risen.
	busyAt time.Time
	// grewAt is the last at which the peak had risen by a step, to grewTo, or else when the watch began.
	grewAt time.Time
	grewTo int64
	// settled is set from [activity.settle] until the next growth.
	settled bool
}

// resume starts the count. The peaks are those that an earlier worker saw, if any.
func (a *activity) resume(peak, peakCache int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.peak = max(a.peak, peak)
	a.peakCache = max(a.peakCache, peakCache)
	a.grewAt = time.Now()
}

// add takes in a reading, and returns the peaks.
func (a *activity) add(needed, cache int64, cpuTime time.Duration) (peak, peakCache int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.readAt = time.Now()
	a.peak = max(a.peak, needed)
	a.peakCache = max(a.peakCache, cache)
	a.needed = needed
	if cpuTime > a.cpuTime {
		a.cpuTime = cpuTime
		a.busyAt = a.readAt
	}
	if a.peak > a.grewTo+growthStep {
		a.grewTo = a.peak
		a.grewAt = a.readAt
		a.settled = false
	}
	return a.peak, a.peakCache
}

// busySince reports whether a reading after some time has shown that the attempt used the CPU.
func (a *activity) busySince(t time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.busyAt.After(t)
}

// memory returns what the attempt needed at the last reading, whether it has settled, and since when it has not grown.
func (a *activity) memory() (needed int64, settled bool, grewAt time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.needed, a.settled, a.grewAt
}

// settle marks an attempt that, up to the last reading, had not grown for a time. One that is using the CPU may be about
// to, so for that one the time is at least a second.
func (a *activity) settle(quiet time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.busyAt.Equal(a.readAt) {
		quiet = max(quiet, time.Second)
	}
	a.settled = a.readAt.Sub(a.grewAt) >= quiet
}
