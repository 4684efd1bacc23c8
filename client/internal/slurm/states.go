package slurm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jobd/jobd/client/internal/jobstate"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// state is a job's, by its long and its short name.
type state struct{ name, code string }

var (
	pending     = state{"PENDING", "PD"}
	running     = state{"RUNNING", "R"}
	suspended   = state{"SUSPENDED", "S"}
	completing  = state{"COMPLETING", "CG"}
	completed   = state{"COMPLETED", "CD"}
	cancelled   = state{"CANCELLED", "CA"}
	failed      = state{"FAILED", "F"}
	timedOut    = state{"TIMEOUT", "TO"}
	nodeFailed  = state{"NODE_FAIL", "NF"}
	outOfMemory = state{"OUT_OF_MEMORY", "OOM"}
	requeued    = state{"REQUEUED", "RQ"}

	activeStates = []state{pending, running, suspended, completing}
	endedStates  = []state{completed, cancelled, failed, timedOut, nodeFailed, outOfMemory, requeued}
	// otherStates are those that a filter may name, and that no job of jobd's has.
	otherStates = []state{
		{"BOOT_FAIL", "BF"}, {"CONFIGURING", "CF"}, {"DEADLINE", "DL"}, {"PREEMPTED", "PR"}, {"RESV_DEL_HOLD", "RD"},
		{"REQUEUE_FED", "RF"}, {"REQUEUE_HOLD", "RH"}, {"RESIZING", "RS"}, {"REVOKED", "RV"}, {"SIGNALING", "SI"},
		{"SPECIAL_EXIT", "SE"}, {"STAGE_OUT", "SO"}, {"STOPPED", "ST"},
	}
)

// parseStates takes long and short names in any letter case, and "all".
func parseStates(names []string) (states []state, _ error) {
	all := slices.Concat(activeStates, endedStates, otherStates)
	for _, name := range names {
		upper := strings.ToUpper(name)
		if upper == "ALL" {
			return all, nil
		}
		i := slices.IndexFunc(all, func(s state) bool { return s.name == upper || s.code == upper })
		if i < 0 {
			return nil, fmt.Errorf("%.40q is no job state; write such as PENDING, RUNNING, COMPLETED, FAILED or all", name)
		}
		states = append(states, all[i])
	}
	return states, nil
}

// stateOf returns the state of a plain job or a member.
func stateOf(status *jobv1.JobStatus) state {
	switch {
	case status.GetState() == jobv1.JobState_JOB_STATE_QUEUED:
		return pending
	case status.GetState() == jobv1.JobState_JOB_STATE_STOPPING:
		return completing
	case status.GetPaused():
		return suspended
	case !jobstate.HasEnded(status):
		return running
	case status.GetSucceeded():
		return completed
	}
	switch status.GetReason() {
	case jobv1.EndReason_END_REASON_CANCELLED, jobv1.EndReason_END_REASON_DEPENDENCY_FAILED, jobv1.EndReason_END_REASON_CHECKPOINTED:
		return cancelled
	case jobv1.EndReason_END_REASON_TIMED_OUT, jobv1.EndReason_END_REASON_OUT_OF_CPU_TIME:
		return timedOut
	case jobv1.EndReason_END_REASON_OOM_KILLED:
		return outOfMemory
	case jobv1.EndReason_END_REASON_LOST, jobv1.EndReason_END_REASON_SHUTDOWN:
		return nodeFailed
	case jobv1.EndReason_END_REASON_REQUEUED:
		return requeued
	default:
		return failed
	}
}

// exit is a job's exit code and the signal that has ended it. At most one of them is not 0.
type exit struct{ code, signal int32 }

func (e exit) String() string { return fmt.Sprint(e.code, ":", e.signal) }

// Slurm gives these in place of a signal.
const (
	launchFailure = 53
	oomKill       = 125
)

// exitOf returns how a job's main process has ended. That is never 0:0 for a job that has failed.
func exitOf(status *jobv1.JobStatus) exit {
	state := stateOf(status)
	switch {
	case state == outOfMemory:
		return exit{signal: oomKill}
	case status.GetReason() == jobv1.EndReason_END_REASON_START_FAILED:
		return exit{signal: launchFailure}
	case status.GetSignal() != 0:
		return exit{signal: status.GetSignal()}
	case (state == failed || state == nodeFailed) && status.GetExitCode() == 0:
		return exit{code: 1}
	}
	return exit{code: status.GetExitCode()}
}

var waitReasons = map[jobv1.WaitReason]string{
	jobv1.WaitReason_WAIT_REASON_TURN:       "Resources",
	jobv1.WaitReason_WAIT_REASON_HELD:       "JobHeldUser",
	jobv1.WaitReason_WAIT_REASON_DEPENDENCY: "Dependency",
	jobv1.WaitReason_WAIT_REASON_TIME:       "BeginTime",
	jobv1.WaitReason_WAIT_REASON_ARRAY:      "JobArrayTaskLimit",
	jobv1.WaitReason_WAIT_REASON_GROUP:      "Dependency",
}

var endReasons = map[jobv1.EndReason]string{
	jobv1.EndReason_END_REASON_EXITED:            "NonZeroExitCode",
	jobv1.EndReason_END_REASON_SIGNALED:          "RaisedSignal",
	jobv1.EndReason_END_REASON_OOM_KILLED:        "OutOfMemory",
	jobv1.EndReason_END_REASON_TIMED_OUT:         "TimeLimit",
	jobv1.EndReason_END_REASON_OUT_OF_CPU_TIME:   "TimeLimit",
	jobv1.EndReason_END_REASON_START_FAILED:      "JobLaunchFailure",
	jobv1.EndReason_END_REASON_LOST:              "NodeDown",
	jobv1.EndReason_END_REASON_SHUTDOWN:          "NodeDown",
	jobv1.EndReason_END_REASON_DEPENDENCY_FAILED: "DependencyNeverSatisfied",
	jobv1.EndReason_END_REASON_DISK_FULL:         "SystemFailure",
	jobv1.EndReason_END_REASON_OUTPUT_FAILED:     "SystemFailure",
}

// reasonOf says why a job waits, or why it has failed.
func reasonOf(status *jobv1.JobStatus) string {
	if status.GetSucceeded() {
		return "None"
	}
	return cmp.Or(waitReasons[status.GetWaitReason()], endReasons[status.GetReason()], "None")
}
