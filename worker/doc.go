// Package worker runs Linux commands under cgroup limits, in namespaces of their own, with output
// that any number of readers can replay and follow.
//
// The unit that runs is the [Attempt]. Each has a supervising process, jobd-shim, so it outlives
// the [Worker] that started it; a later Worker on the same directory adopts it. Its states are:
//
//	Queued -> Created -> Started -> Stopping -> Stopped
//	                                         \-> Failed
//
// States may be skipped but never revisited. Queued is for callers that keep a queue of their own.
//
// Everything here is safe for concurrent use, except each single reader.
//
// Inside the package, a launcher turns a [Spec] into a running shim. A monitor then follows that shim's reports,
// publishes them to the Attempt, and cleans up at the end. The Attempt's own methods only read what was published, and
// send the shim commands.
package worker
