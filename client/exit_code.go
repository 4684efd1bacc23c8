package client

import (
	"cmp"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// These exit codes follow the shell's and timeout(1)'s conventions.
const (
	exitTimedOut      = 124
	exitNoResult      = 125
	exitNotExecutable = 126
	exitNotFound      = 127
	exitTerminated    = 128 + 15 // SIGTERM
	exitLargest       = 255
)

// ExitCode returns the code that stands for a final status in a shell:
//
//   - the job's own, where that tells what happened;
//   - 124 after a timeout, of wall time or of CPU time;
//   - 127 for a program that is missing, and 126 for one that cannot be executed;
//   - 143 for a stopped job that would otherwise look like a success;
//   - 255 for a code of Windows's that is too large for a shell;
//   - 125 for the rest.
func ExitCode(status *jobv1.JobStatus) int {
	code := status.GetExitCode()
	reason := status.GetReason()
	switch {
	case reason == jobv1.EndReason_END_REASON_TIMED_OUT, reason == jobv1.EndReason_END_REASON_OUT_OF_CPU_TIME:
		return exitTimedOut
	case uint32(code) > exitLargest:
		return exitLargest
	case reason == jobv1.EndReason_END_REASON_CANCELLED, reason == jobv1.EndReason_END_REASON_SHUTDOWN:
		return int(cmp.Or(code, exitTerminated))
	case status.GetStartFailure() == jobv1.StartFailure_START_FAILURE_NOT_FOUND:
		return exitNotFound
	case status.GetStartFailure() == jobv1.StartFailure_START_FAILURE_NOT_EXECUTABLE:
		return exitNotExecutable
	case status.GetSucceeded():
		return 0
	default:
		return int(cmp.Or(code, exitNoResult))
	}
}
