package slurm

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/client/internal/jobstate"
	"github.com/jobd/jobd/client/internal/slurm/options"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const singleton = "singleton"

// dependencyKinds has each of Slurm's kinds, in the order in which they are shown, with the request's field for it.
var dependencyKinds = []struct {
	name, field string
	list        func(*jobv1.RunJobRequest) *[]string
}{
	{"after", "after_start", func(r *jobv1.RunJobRequest) *[]string { return &r.AfterStart }},
	{"afterany", "after_any", func(r *jobv1.RunJobRequest) *[]string { return &r.AfterAny }},
	{"afterok", "after", func(r *jobv1.RunJobRequest) *[]string { return &r.After }},
	{"afternotok", "after_failure", func(r *jobv1.RunJobRequest) *[]string { return &r.AfterFailure }},
}

// setDependencies reads such as afterok:12:13_4,singleton into a request.
func (s *server) setDependencies(ctx context.Context, request *jobv1.RunJobRequest, text string) error {
	switch {
	case strings.Contains(text, "?"):
		return errors.New("--dependency with ? is refused: a job waits for all of its dependencies, and cannot wait for just one of them")
	case strings.Contains(text, "+"):
		return errors.New("--dependency with +MINUTES is refused; --begin gives a job a time")
	}
	kind := "afterany"
	for _, item := range options.Split(strings.ToLower(text)) {
		if item == singleton {
			request.Singleton = true
			continue
		}
		words := strings.Split(item, ":")
		if item[0] < '0' || item[0] > '9' { // a bare id is of the kind before it
			kind = words[0]
			words = words[1:]
		}
		if err := s.addDependencies(ctx, request, kind, words); err != nil {
			return fmt.Errorf("job dependency problem: %w", err)
		}
	}
	return nil
}

func (s *server) addDependencies(ctx context.Context, request *jobv1.RunJobRequest, kind string, words []string) error {
	var list *[]string
	for _, known := range dependencyKinds {
		if known.name == kind {
			list = known.list(request)
		}
	}
	ids, err := parseIDs(words...)
	switch {
	case list == nil:
		return fmt.Errorf("%.40q is refused; the kinds are after, afterany, afterok, afternotok and singleton", kind)
	case err != nil:
		return err
	case len(ids) == 0:
		return fmt.Errorf("%s names no job", kind)
	}
	for _, id := range ids {
		job, err := s.job(ctx, id)
		if err != nil {
			return err
		}
		if job == nil {
			return fmt.Errorf("there is no job %v", id)
		}
		*list = append(*list, job.GetId())
	}
	return nil
}

// describeDependencies tells each entry that waits for other jobs which of them it still waits for.
func (s *server) describeDependencies(ctx context.Context, entries []entry) error {
	known := map[string]*jobv1.Job{}
	for i, e := range entries {
		if e.state() != pending {
			continue
		}
		var unmet []string
		for _, kind := range dependencyKinds {
			for _, id := range *kind.list(e.request()) {
				if _, isKnown := known[id]; !isKnown {
					job, err := s.Query(ctx, id)
					if err != nil && connect.CodeOf(err) != connect.CodeNotFound {
						return err
					}
					known[id] = job
				}
				if isAwaited(known[id], kind.name) {
					unmet = append(unmet, fmt.Sprintf("%s:%s(unfulfilled)", kind.name, dependencyID(known[id])))
				}
			}
		}
		if e.request().GetSingleton() && e.status.GetWaitReason() == jobv1.WaitReason_WAIT_REASON_DEPENDENCY {
			unmet = append(unmet, singleton+"(unfulfilled)")
		}
		entries[i].dependency = strings.Join(unmet, ",")
	}
	return nil
}

// isAwaited takes nil for a job that has been removed.
func isAwaited(job *jobv1.Job, kind string) bool {
	if kind == "after" {
		return job.GetStatus().GetWaitReason() != jobv1.WaitReason_WAIT_REASON_UNSPECIFIED
	}
	return job != nil && !jobstate.HasEnded(job.GetStatus())
}

func dependencyID(job *jobv1.Job) string {
	if job.GetStatus().GetArray() != nil {
		return fmt.Sprint(job.GetNumber(), "_*")
	}
	return entry{job: job}.id()
}
