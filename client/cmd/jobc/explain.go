package main

import (
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// explainWait says why a job is queued. raw is whether the terminal will be raw, in which case Ctrl-C cannot end the wait.
func explainWait(id string, status *jobv1.JobStatus, raw bool) {
	why := ""
	if status.GetWaiting() != "" {
		why = ": " + status.GetWaiting()
	}
	if raw {
		why += "; Ctrl-] detaches"
	}
	notice("job %s is queued%s", shortID(id), why)
}

// explainNextAttempt marks the place in a stream where another attempt begins, if previous is not nil.
func explainNextAttempt(id string, index *int64, previous *jobv1.JobStatus) {
	if previous == nil {
		return
	}
	if index != nil {
		id = memberID(id, *index)
	}
	notice("job %s: attempt %d ended as %s; attempt %d follows", shortID(id), previous.GetAttempt(), statusLine(previous), previous.GetAttempt()+1)
}

// explainedFallback is the last fallback that was explained. jobc run sees the same one at a job's start and at its end.
var explainedFallback string

// explainFallback tells the user if a job is not in the runtime that it asked for.
func explainFallback(id string, status *jobv1.JobStatus) {
	key := id + status.GetRuntime()
	if status.GetFallback() != "" && key != explainedFallback {
		explainedFallback = key
		notice("job %s fell back to the runtime %s: %s", shortID(id), status.GetRuntime(), status.GetFallback())
	}
}

// needsExplaining reports whether a job ended in a way that its exit code alone does not explain.
func needsExplaining(status *jobv1.JobStatus) bool {
	return !status.GetSucceeded() && (status.GetReason() != jobv1.EndReason_END_REASON_EXITED || len(status.GetHints()) > 0)
}

func causeAndHints(status *jobv1.JobStatus) string {
	return strings.Join(append([]string{status.GetMessage()}, status.GetHints()...), "; ")
}

// explainEnd says how a job ended, unless it is running or its exit code says it all.
func explainEnd(id string, status *jobv1.JobStatus) {
	explainKilled(id, status)
	if status.GetStdoutTruncated() || status.GetStderrTruncated() {
		notice("job %s wrote more than its --output-cap, and the rest was dropped", shortID(id))
	}
	reason := status.GetReason()
	if reason == jobv1.EndReason_END_REASON_UNSPECIFIED || status.GetSucceeded() {
		return
	}
	if reason == jobv1.EndReason_END_REASON_CHECKPOINTED {
		notice("job %s was checkpointed; jobc restore %[1]s goes on from there", shortID(id))
	} else if needsExplaining(status) {
		notice("job %s (%s): %s", shortID(id), reasonWord(reason), causeAndHints(status))
	}
	if counts := status.GetArray(); counts != nil {
		notice("array %s: %s; jobc list --failed %[1]s shows which, and jobc retry --failed %[1]s runs them again", shortID(id), describeCounts(counts))
	}
}

// explainKilled names what outlived a job's main process and had to be killed.
func explainKilled(id string, status *jobv1.JobStatus) {
	if needsExplaining(status) && status.GetArray() == nil { // the message that explainEnd prints has them
		return
	}
	if working := killedAtWork(status); working != "" {
		notice("job %s: still at work a minute after the main process had exited, and killed, so output may be incomplete: %s; "+
			"a script waits for what it has started with wait", shortID(id), working)
	}
	if idle := killedIdle(status); idle != "" {
		notice("job %s: left idle when the main process exited, and killed: %s", shortID(id), idle)
	}
}

func killedAtWork(status *jobv1.JobStatus) string { return killedNames(status, true) }
func killedIdle(status *jobv1.JobStatus) string   { return killedNames(status, false) }

// killedNames lists, once each, the commands that were killed at work, or those that were idle.
func killedNames(status *jobv1.JobStatus, working bool) string {
	var names []string
	for _, process := range status.GetKilled() {
		name := quote(process.GetCommand())
		if process.GetWorking() == working && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}
