package job

import (
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

// Status is how an attempt stands. The runner makes it from the worker's report. The queue stores it, and the API
// returns it, with no further conversion.
type Status = jobv1.JobStatus

// State is where a job stands. These six are all that there will be.
//
//	          +------------- repeated, as a new attempt -------------+
//	          v                                                      |
//	submit -> Queued -> Created -> Started -> Stopping -> Stopped or Failed
//
// A job may skip any of the states between.
type State = jobv1.JobState

// The states.
const (
	Queued   = jobv1.JobState_JOB_STATE_QUEUED
	Created  = jobv1.JobState_JOB_STATE_CREATED
	Started  = jobv1.JobState_JOB_STATE_STARTED
	Stopping = jobv1.JobState_JOB_STATE_STOPPING
	Stopped  = jobv1.JobState_JOB_STATE_STOPPED
	Failed   = jobv1.JobState_JOB_STATE_FAILED
)

// The reasons for an ending that the server acts on or gives itself.
const (
	Exited           = jobv1.EndReason_END_REASON_EXITED
	Cancelled        = jobv1.EndReason_END_REASON_CANCELLED
	Shutdown         = jobv1.EndReason_END_REASON_SHUTDOWN
	StartFailed      = jobv1.EndReason_END_REASON_START_FAILED
	Lost             = jobv1.EndReason_END_REASON_LOST
	DependencyFailed = jobv1.EndReason_END_REASON_DEPENDENCY_FAILED
	Completed        = jobv1.EndReason_END_REASON_COMPLETED
	Checkpointed     = jobv1.EndReason_END_REASON_CHECKPOINTED
	Requeued         = jobv1.EndReason_END_REASON_REQUEUED
)

// NotAllowed is the start failure of a job that the policy refuses at its launch.
const NotAllowed = jobv1.StartFailure_START_FAILURE_NOT_ALLOWED

// IsRunning reports whether a job in a state has left the queue and has not ended.
func IsRunning(state State) bool { return state == Created || state == Started || state == Stopping }

// IsFinal reports whether a state is never left.
func IsFinal(state State) bool { return state == Stopped || state == Failed }

// CheckTransition returns a [worker.ErrTransition] unless one state can lead to the other.
func CheckTransition(from, to State) error {
	return worker.State(from).CheckTransition(worker.State(to))
}
