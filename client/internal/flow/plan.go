package flow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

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
	// latest is nil if the flow has no run.
	latest  *jobv1.FlowRun
	force   []string
	decided map[string]Decision
	images  map[imageQuestion]*jobv1.ResolveImageResponse
}

func (p *planner) decide(ctx context.Context, s *Step, past *jobv1.FlowRunStep) (Decision, error) {
	decision := Decision{Step: s, Action: Run, Past: past, Reason: p.change(s, past)}
	status := past.GetStatus()
	if status != nil && !hasEnded(status) {
		return p.await(ctx, decision)
	}
	hasResults := status.GetSucceeded() || status.GetArray().GetSucceeded() > 0 || len(past.GetJobs()) > 1
	switch {
	case decision.Reason != "":
		return decision, nil
	case !hasResults:
		decision.Reason = describeFailure(status)
		return decision, nil
	}

	imageChange, doubt := p.checkImage(ctx, s, past)
	if s.readsAnything() {
		doubt = "it can read any file, and has no reads to list them"
	}
	decision.Reason = cmp.Or(imageChange, staleness(s, status.GetStartedAt().AsTime()))
	isResumed := past.GetRun() == p.latest.GetNumber() && !p.latest.GetSucceeded()
	switch {
	case decision.Reason != "":
	case doubt != "" && !isResumed:
		decision.Reason = doubt
	case !status.GetSucceeded():
		decision.Action = RunFailed
		decision.Reason = fmt.Sprintf("%d of its members did not succeed", status.GetArray().GetFailed())
	case doubt != "":
		decision.Action = Reuse
		decision.Reason = fmt.Sprintf("run %d did not finish", past.GetRun())
	default:
		decision.Action = Reuse
	}
	return decision, nil
}

// await takes over a job that has yet to end. If its step has changed, it refuses: two jobs of one step must not run at once.
func (p *planner) await(ctx context.Context, d Decision) (Decision, error) {
	if d.Reason == "" && len(d.Past.GetImageDigests()) > 0 {
		d.Reason, _ = p.checkImage(ctx, d.Step, d.Past)
	}
	if d.Past.GetStatus().GetState() == jobv1.JobState_JOB_STATE_STOPPING {
		return d, fmt.Errorf("step %s of run %d is still being stopped; jobc flow status --wait %[2]d waits for that", d.Name, d.Past.GetRun())
	}
	if d.Reason != "" {
		return d, fmt.Errorf("step %s must run anew, since %s, but its job in run %d has not ended; "+
			"end that run with jobc flow stop %[3]d, or wait for it with jobc flow status --wait %[3]d", d.Name, d.Reason, d.Past.GetRun())
	}
	d.Action = Await
	return d, nil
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

func hasEnded(status *jobv1.JobStatus) bool {
	return status.GetState() == jobv1.JobState_JOB_STATE_STOPPED || status.GetState() == jobv1.JobState_JOB_STATE_FAILED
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

// imageQuestion is what decides the image of a step.
type imageQuestion struct {
	pool, runtime, image string
	pull                 bool
}

// checkImage compares the image that a step would run from with those that its jobs did. It says how they differ, or why
// that cannot be told, or neither.
func (p *planner) checkImage(ctx context.Context, s *Step, past *jobv1.FlowRunStep) (change, doubt string) {
	r := s.request
	if r.GetHere() != nil || r.GetRootfs() != "" || strings.Contains(r.GetImage(), "@") { // it has none, or names its digest
		return "", ""
	}
	now := p.resolve(ctx, imageQuestion{pool: r.GetPool(), runtime: r.GetRuntime(), image: r.GetImage(), pull: r.GetPull()})
	switch {
	case now.GetProblem() != "":
		return "", "it is not known whether its image has changed: " + now.GetProblem()
	case strings.Join(past.GetImageDigests(), ",") != now.GetDigest():
		return "its image has changed", ""
	}
	return "", ""
}

func (p *planner) resolve(ctx context.Context, q imageQuestion) *jobv1.ResolveImageResponse {
	if p.images[q] != nil {
		return p.images[q]
	}
	answer, err := p.server.ResolveImage(ctx, &jobv1.ResolveImageRequest{Pool: q.pool, Runtime: q.runtime, Image: q.image, Pull: q.pull})
	if err != nil { // if the step must then run, the submit is refused with the cause
		answer = &jobv1.ResolveImageResponse{Problem: err.Error()}
	}
	p.images[q] = answer
	return answer
}
