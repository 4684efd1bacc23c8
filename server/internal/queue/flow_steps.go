package queue

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// storedStep is a step of a flow's run.
type storedStep struct {
	shown *jobv1.FlowRunStep
	// seq is that of the step's job, or 0 if that has been removed.
	seq int64
	run int64
	// fingerprint is for the flow's owner alone, since it is a digest of variables among all else.
	fingerprint map[string]string
	// refreshed is whether shown has had its job's status.
	refreshed bool
}

// isSettled reports whether the step's status can no longer change.
func (step *storedStep) isSettled() bool {
	status := step.shown.GetStatus()
	return status == nil || job.IsFinal(status.GetState())
}

// loadSteps returns the steps that a condition selects, with no status. A damaged one has only its name.
func loadSteps(s *store.Session, condition string, args ...any) []*storedStep {
	var steps []*storedStep
	for row := range s.Rows(`SELECT run, name, job, record FROM flow_steps WHERE `+condition, args...) {
		step := &storedStep{shown: &jobv1.FlowRunStep{}}
		var name string
		var record []byte
		row.Scan(&step.run, &name, &step.seq, &record)
		if proto.Unmarshal(record, step.shown) != nil {
			step.shown = &jobv1.FlowRunStep{Name: name}
		}
		step.fingerprint = step.shown.GetFingerprint()
		step.shown.Fingerprint = nil
		steps = append(steps, step)
	}
	return steps
}

func seqsOf(steps []*storedStep) []int64 {
	seqs := []int64{}
	for _, step := range steps {
		seqs = append(seqs, step.seq)
	}
	return seqs
}

// refreshSteps gives steps the statuses of their jobs, and returns those for which that is news.
func refreshSteps(s *store.Session, steps []*storedStep) (changed []*jobv1.FlowRunStep) {
	jobs := map[int64]Job{}
	for _, j := range loadJobs(s, whereListed, s.JSON(seqsOf(steps))) {
		jobs[j.seq] = j
	}
	for _, step := range steps {
		j := jobs[step.seq] // which has no status if it has been removed
		if step.refreshed && proto.Equal(j.Status, step.shown.GetStatus()) {
			continue
		}
		step.refreshed = true
		step.shown.JobNumber = j.Number
		step.shown.Status = j.Status
		changed = append(changed, step.shown)
	}
	return changed
}

// addHistory gives refreshed steps all else that decides whether they can be reused.
func addHistory(s *store.Session, steps []*storedStep) {
	edited := map[int64]bool{}
	for _, seq := range store.Column[int64](s, `SELECT job FROM requests WHERE job {{inList "$1"}} AND revision > 0`, s.JSON(seqsOf(steps))) {
		edited[seq] = true
	}
	for _, step := range steps {
		shown := step.shown
		shown.Run = step.run
		shown.Fingerprint = step.fingerprint
		shown.Edited = edited[step.seq]
		shown.Removed = shown.GetStatus() == nil || len(shown.GetJobs()) == 0
		digests := shown.GetStatus().GetImageDigest()
		for _, id := range shown.GetJobs()[:max(0, len(shown.GetJobs())-1)] {
			earlier, found := findByID(s, id)
			shown.Removed = shown.GetRemoved() || !found
			digests += "," + earlier.Status.GetImageDigest()
		}
		shown.ImageDigests = splitDigests(digests)
	}
}

// splitDigests returns the distinct digests in a list that has commas between them.
func splitDigests(list string) []string {
	digests := strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
	slices.Sort(digests)
	return slices.Compact(digests)
}
