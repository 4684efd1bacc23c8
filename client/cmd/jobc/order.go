package main

import (
	"cmp"
	"slices"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// compareTurns orders one owner's jobs as the queue does.
func compareTurns(x, y *jobv1.Job) int {
	return cmp.Or(
		cmp.Compare(y.GetLift(), x.GetLift()),
		cmp.Compare(y.GetRequest().GetPriority(), x.GetRequest().GetPriority()),
		cmp.Compare(x.GetNumber(), y.GetNumber()),
		cmp.Compare(x.GetIndex(), y.GetIndex()),
	)
}

// dependentsFirst moves each job ahead of those that it waits for, and otherwise keeps their order.
func dependentsFirst(jobs []*jobv1.Job) (ordered []*jobv1.Job) {
	dependents := map[string][]*jobv1.Job{}
	for _, job := range jobs {
		request := job.GetRequest()
		for _, id := range slices.Concat(request.GetAfter(), request.GetAfterAny(), request.GetAfterFailure(), request.GetAfterStart(), request.GetInputFrom()) {
			dependents[rootID(id)] = append(dependents[rootID(id)], job)
		}
	}

	seen := map[*jobv1.Job]bool{}
	var add func(*jobv1.Job)
	add = func(job *jobv1.Job) {
		if seen[job] {
			return
		}
		seen[job] = true
		for _, dependent := range dependents[rootID(job.GetId())] {
			add(dependent)
		}
		ordered = append(ordered, job)
	}
	for _, job := range jobs {
		add(job)
	}
	return ordered
}

// rootID returns the id of a plain job, or of a member's array.
func rootID(id string) string {
	root, _, _ := strings.Cut(id, ".")
	return root
}
