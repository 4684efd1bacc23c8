package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// failuresNamed is how many of an array's failed members describe names.
const failuresNamed = 5

// describeQueueing adds what decides when a job runs, and how often, where that is not the default.
func describeQueueing(out sheet, job *jobv1.Job) {
	request := job.GetRequest()
	out.add("Group", request.GetGroup())
	out.add("Label", pairs(request.GetLabels())...)
	out.add("Requires", pairs(request.GetRequire())...)
	if request.GetPriority() != 0 {
		out.add("Priority", fmt.Sprint(request.GetPriority()))
	}
	out.add("After", shortIDs(request.GetAfter()))
	out.add("After any end of", shortIDs(request.GetAfterAny()))
	out.add("After a failure of", shortIDs(request.GetAfterFailure()))
	out.add("After the start of", shortIDs(request.GetAfterStart()))
	if request.GetSingleton() {
		out.add("Singleton", "it waits for its owner's earlier jobs of its name")
	}
	out.add("Input from", shortIDs(request.GetInputFrom()))
	for _, source := range job.GetInputSources() {
		out.add("Files of "+shortID(source.GetId()), "from "+shortIDs(source.GetJobs()))
	}
	if delay := request.GetDelay().AsDuration(); delay > 0 {
		out.add("Delay", delay.String())
	}
	out.add("Not before", formatTime(request.GetStartAt()))
	out.add("Reserves", describeReservation(job))
	retries := request.GetRetries()
	pause := request.GetRetryDelay()
	if retries > 0 && pause != nil {
		out.add("Retries", fmt.Sprintf("%d, the first after %v", retries, pause.AsDuration()))
	} else if retries > 0 {
		out.add("Retries", fmt.Sprint(retries))
	}
	if request.GetOnLost() == jobv1.OnLost_ON_LOST_RERUN {
		out.add("If lost", "rerun")
	}
	out.add("Retry of", shortID(job.GetRetryOf()))
	out.add("Restored from", shortID(job.GetRestoredFrom()))
}

// describePlace returns "" for a job that has no place in line.
func describePlace(place int32) string {
	const lastCounted = 1000
	switch {
	case place == 0:
		return ""
	case place > lastCounted:
		return fmt.Sprint("after ", lastCounted)
	}
	return fmt.Sprint(place)
}

func shortIDs(ids []string) string {
	short := make([]string, len(ids))
	for i, id := range ids {
		short[i] = shortID(id)
	}
	return strings.Join(short, " ")
}

func describeReservation(job *jobv1.Job) string {
	var parts []string
	if cpus := job.GetReservedCpus(); cpus > 0 {
		parts = append(parts, fmt.Sprint("cpus ", cpus))
	}
	if memory := job.GetReservedMemoryBytes(); memory > 0 {
		parts = append(parts, "memory "+formatBytes(memory))
	}
	return strings.Join(parts, ", ")
}

func describeAttempts(out sheet, job *jobv1.Job) {
	for _, earlier := range job.GetEarlierAttempts() {
		line := outcomeLine(earlier)
		if host := cmp.Or(earlier.GetInstance(), earlier.GetNode()); host != "" {
			line += ", on " + host
		}
		out.add(fmt.Sprint("Attempt ", earlier.GetAttempt()), line)
	}
	attempt := job.GetStatus().GetAttempt()
	if attempt > 1 && job.GetStatus().GetArray() == nil {
		out.add(fmt.Sprint("Attempt ", attempt), statusLine(job.GetStatus()))
	}
}

// outcomeLine is [statusLine] with the status's message, if it has one.
func outcomeLine(status *jobv1.JobStatus) string {
	if status.GetMessage() == "" {
		return statusLine(status)
	}
	return statusLine(status) + ": " + status.GetMessage()
}

// describeArray adds a member's place in its array, or an array's counts and first failures.
func describeArray(ctx context.Context, s *session, out sheet, job *jobv1.Job) error {
	if job.Index != nil {
		out.add("Index", fmt.Sprint(job.GetIndex()))
		if number := job.GetMemberNumber(); number != 0 {
			out.add("Own number", fmt.Sprint(number))
		}
		out.add("Value", pairs(job.GetValues())...)
	}
	if len(job.GetValues()) == 0 {
		out.add("Item", job.GetItem())
	}
	counts := job.GetStatus().GetArray()
	array := job.GetRequest().GetArray()
	if counts == nil {
		return nil
	}
	out.add("Members", describeCounts(counts))
	out.add("Columns", strings.Join(array.GetColumns(), ", "))
	out.add("Indexes", clip(array.GetRange(), 100))
	if array.GetParallel() > 0 {
		out.add("Parallel", fmt.Sprint(array.GetParallel()))
	}
	if array.GetMaxFailures() > 0 {
		out.add("Max failures", fmt.Sprint(array.GetMaxFailures()))
	}
	if counts.GetFailed() == 0 {
		return nil
	}
	page, err := s.ListJobs(ctx, &jobv1.ListJobsRequest{Array: job.GetId(), Failed: true, PageSize: failuresNamed})
	for _, member := range page.GetJobs() {
		out.add("Failed", shortID(member.GetId())+" "+outcomeLine(member.GetStatus()))
	}
	if rest := int(counts.GetFailed()) - len(page.GetJobs()); rest > 0 {
		out.add("Failed", fmt.Sprintf("%d more; jobc list --failed %s shows all", rest, shortID(job.GetId())))
	}
	return err
}
