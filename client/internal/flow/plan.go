package flow

import (
	"context"
	"fmt"
	"slices"

	"github.com/jobd/jobd/client/internal/jobstate"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Server is the calls that a plan goes by.
type Server interface {
	GetFlowHistory(context.Context, *jobv1.GetFlowHistoryRequest) (*jobv1.GetFlowHistoryResponse, error)
	ResolveImage(context.Context, *jobv1.ResolveImageRequest) (*jobv1.ResolveImageResponse, error)
}

// Action is what a run does about a step.
type Action int

// The actions.
const (
	// Run makes a new job.
	Run Action = iota
	// RunFailed runs only the failed members of an array.
	RunFailed
	// Reuse takes a job that has succeeded.
	Reuse
	// Await takes a job that has yet to end.
	Await
)

// Decision is what a run does about one step, and why.
type Decision struct {
	*Step
	Action Action
	// Reason is empty for a step that is reused for no reason but that it is unchanged.
	Reason string
	// Past is nil if the step has not run before.
	Past *jobv1.FlowRunStep
}

// MakesJob reports whether the step gets a new job.
func (d Decision) MakesJob() bool { return d.Action == Run || d.Action == RunFailed }

// Plan has a decision for each of a flow's steps, in their order.
type Plan struct {
	Decisions []Decision

	flow *Flow
	// afterRun is the number of the flow's latest run, or 0.
	afterRun int64
}

// Everything returns the plan that runs each step, whatever has run before.
func (f *Flow) Everything() *Plan {
	plan := &Plan{flow: f}
	for _, s := range f.Steps {
		plan.Decisions = append(plan.Decisions, Decision{Step: s})
	}
	return plan
}

// Plan decides which steps to run. Those named in force do, whether or not they have changed.
func (f *Flow) Plan(ctx context.Context, server Server, force []string) (*Plan, error) {
	if err := f.checkForced(force); err != nil {
		return nil, err
	}
	history, err := server.GetFlowHistory(ctx, &jobv1.GetFlowHistoryRequest{Name: f.file.Name})
	if err != nil {
		return nil, err
	}
	p := &planner{
		server:  server,
		files:   f.hostFiles,
		latest:  history.GetLatestRun(),
		force:   force,
		decided: map[string]Decision{},
		images:  map[imageQuestion]*jobv1.ResolveImageResponse{},
	}
	past := map[string]*jobv1.FlowRunStep{}
	for _, step := range history.GetSteps() {
		past[step.GetName()] = step
	}

	plan := &Plan{flow: f, afterRun: p.latest.GetNumber()}
	for _, s := range f.Steps {
		decision, err := p.decide(ctx, s, past[s.Name])
		if err != nil {
			return nil, err
		}
		p.decided[s.Name] = decision
		plan.Decisions = append(plan.Decisions, decision)
	}
	return plan, nil
}

func (f *Flow) checkForced(names []string) error {
	if err := f.checkNames("--force", names); err != nil {
		return err
	}
	for _, name := range names {
		if !slices.Contains(f.Steps, f.byName[name]) {
			return fmt.Errorf("--force names the step %s, which --only leaves out", name)
		}
	}
	return nil
}

// planner decides on a flow's steps, in order.
type planner struct {
	server Server
	files  hostFiles
	// latest is nil if the flow has no run.
	latest  *jobv1.FlowRun
	force   []string
	decided map[string]Decision
	images  map[imageQuestion]*jobv1.ResolveImageResponse
}

func (p *planner) decide(ctx context.Context, s *Step, past *jobv1.FlowRunStep) (Decision, error) {
	decided := func(action Action, reason string) (Decision, error) {
		return Decision{Step: s, Action: action, Reason: reason, Past: past}, nil
	}
	status := past.GetStatus()
	if status != nil && !jobstate.HasEnded(status) {
		return Decision{Step: s, Action: Await, Past: past}, p.checkAwaitable(ctx, s, past)
	}
	if change := p.change(s, past); change != "" {
		return decided(Run, change)
	}
	hasResults := status.GetSucceeded() || status.GetArray().GetSucceeded() > 0 || len(past.GetJobs()) > 1
	if !hasResults {
		return decided(Run, describeFailure(status))
	}
	if spoiled := p.files.spoiledWrite(s, status.GetEndedAt().AsTime()); spoiled != "" {
		return decided(Run, spoiled)
	}
	imageChanged, unknown := p.checkImage(ctx, s, past)
	if imageChanged {
		return decided(Run, changedImage)
	}

	if s.readsAnything() {
		unknown = "it can read any file, and has no reads to list them"
	}
	isResumed := past.GetRun() == p.latest.GetNumber() && !p.latest.GetSucceeded()
	switch {
	case unknown != "" && !isResumed:
		return decided(Run, unknown)
	case !status.GetSucceeded():
		return decided(RunFailed, fmt.Sprintf("%d of its members did not succeed", status.GetArray().GetFailed()))
	case unknown != "":
		return decided(Reuse, fmt.Sprintf("run %d did not finish; if you have changed what it reads, add --force %s", past.GetRun(), s.Name))
	}
	return decided(Reuse, "")
}

// checkAwaitable refuses to take over a job that has yet to end if its step has changed. Nor can that step run anew, since
// two jobs of one step must not run at once.
func (p *planner) checkAwaitable(ctx context.Context, s *Step, past *jobv1.FlowRunStep) error {
	if past.GetStatus().GetState() == jobv1.JobState_JOB_STATE_STOPPING {
		return fmt.Errorf("step %s of run %d is still being stopped; jobc flow status --wait %[2]d waits for that", s.Name, past.GetRun())
	}
	change := p.change(s, past)
	if change == "" && len(past.GetImageDigests()) > 0 {
		if imageChanged, _ := p.checkImage(ctx, s, past); imageChanged {
			change = changedImage
		}
	}
	if change == "" {
		return nil
	}
	return fmt.Errorf("step %s must run anew, since %s, but its job in run %d has not ended; "+
		"end that run with jobc flow stop %[3]d, or wait for it with jobc flow status --wait %[3]d", s.Name, change, past.GetRun())
}

// change says how a step, or what it follows from, differs from its latest job. It returns "" if it does not.
func (p *planner) change(s *Step, past *jobv1.FlowRunStep) string {
	differs := func(part string) bool { return past.GetFingerprint()[part] != s.fingerprint[part] }
	switch {
	case past == nil:
		return "it has not run before"
	case slices.Contains(p.force, s.Name):
		return "--force names it"
	case past.GetRemoved():
		return "its results have been removed"
	case differs(definitionPart) || !slices.Equal(past.GetNeeds(), s.Needs) || len(past.GetAwaitedJobs()) != len(s.Needs):
		return "its definition has changed"
	case differs(inputsPart):
		return "its inputs have changed"
	case differs(readsPart):
		return "the files that it reads have changed"
	case past.GetEdited():
		return "its job was changed by jobc edit"
	}
	for i, name := range s.Needs {
		earlier := p.decided[name]
		if earlier.MakesJob() {
			return "step " + name + " runs before it"
		}
		jobs := earlier.Past.GetJobs()
		if jobs[len(jobs)-1] != past.GetAwaitedJobs()[i] {
			return "step " + name + " has run since"
		}
	}
	return ""
}

func describeFailure(status *jobv1.JobStatus) string {
	switch {
	case status.GetReason() == jobv1.EndReason_END_REASON_DEPENDENCY_FAILED:
		return "it did not run last time"
	case status.GetReason() == jobv1.EndReason_END_REASON_CANCELLED:
		return "it was stopped last time"
	}
	return "it failed last time"
}
