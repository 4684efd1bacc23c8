package admission

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/placeholder"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/pool"
	"github.com/jobd/jobd/server/internal/queue"
)

const (
	maxSteps       = 5000
	maxFlowMembers = 200_000
	// maxParts bounds the jobs that have one array's results between them.
	maxParts       = 1000
	maxFingerprint = 1024
	// maxFlowBytes bounds the steps' requests once their parameters have been filled in.
	maxFlowBytes = 32 << 20
)

// plainName matches the name of a step, and that of a directory of inputs.
var plainName = regexp.MustCompile(`^[\w-]{1,64}$`)

// graph turns a flow's steps into specs, in order.
type graph struct {
	service *Service
	owner   policy.User
	upload  string

	steps  []queue.StepSpec
	byName map[string]graphStep
	// reused has the ids of the jobs that earlier steps reuse.
	reused   map[string]bool
	members  int
	bytes    int
	warnings []string
}

// graphStep is what the later steps of a graph need to know of one.
type graphStep struct {
	jobs    []string
	private bool
	maySkip bool
}

func (s graphStep) lastJob() string { return s.jobs[len(s.jobs)-1] }

// add checks the next step. It takes over that step's request.
func (g *graph) add(step *jobv1.Step) error {
	if err := g.checkShape(step); err != nil {
		return err
	}
	parts, err := g.loadParts(step.GetReuse())
	if err != nil {
		return err
	}
	spec := queue.StepSpec{Record: &jobv1.FlowRunStep{
		Name:        step.GetName(),
		Jobs:        slices.Clone(step.GetReuse()),
		Reused:      step.GetUnchanged(),
		Fingerprint: step.GetFingerprint(),
	}}
	if err := g.link(step.GetRequest(), &spec); err != nil {
		return err
	}
	private := slices.ContainsFunc(parts, func(part queue.Job) bool { return part.Options.Private })
	if !step.GetUnchanged() {
		spec.Job, err = g.newJob(step, parts)
		if err != nil {
			return err
		}
		spec.Record.Jobs = append(spec.Record.Jobs, spec.Job.ID)
		private = private || spec.Job.Request.GetPrivate()
	}
	g.steps = append(g.steps, spec)
	g.byName[step.GetName()] = graphStep{jobs: spec.Record.GetJobs(), private: private, maySkip: spec.MaySkip}
	return nil
}

// checkShape refuses a step whose fields do not go together.
func (g *graph) checkShape(step *jobv1.Step) error {
	request := step.GetRequest()
	_, taken := g.byName[step.GetName()]
	switch {
	case proto.Size(&jobv1.Step{Fingerprint: step.GetFingerprint()}) > maxFingerprint:
		return policy.Invalid("its fingerprint is larger than the limit of %d bytes", maxFingerprint)
	case !plainName.MatchString(step.GetName()):
		return policy.Invalid("a step needs a name of up to 64 letters, digits, _ and -")
	case taken:
		return policy.Invalid("two steps have this name")
	case step.GetUnchanged() && len(step.GetReuse()) == 0:
		return policy.Invalid("it is unchanged, so it needs the jobs to reuse")
	case !step.GetUnchanged() && request == nil:
		return policy.Invalid("it needs a request")
	case len(step.GetReuse()) > maxParts:
		return policy.Invalid("its members have been run again %d times, which is the limit; run all of it anew", maxParts)
	case request.GetKey() != "" || request.GetUpload() != "" || len(request.GetInputNames()) > 0:
		return policy.Invalid("a step takes no key, upload or input_names; the flow has the upload, and the steps give the names")
	case request.GetStdin() || request.GetTerminal() != nil || request.GetHoldOutput():
		return policy.Invalid("a step runs with no client, so it takes no stdin, terminal or hold_output")
	case step.GetInputDirectory() != "" && (g.upload == "" || !plainName.MatchString(step.GetInputDirectory())):
		return policy.Invalid("its input_directory needs an upload, and a name of up to 64 letters, digits, _ and -")
	}
	return nil
}

// loadParts returns the jobs that a step reuses.
func (g *graph) loadParts(ids []string) (parts []queue.Job, _ error) {
	for _, id := range ids {
		part, err := g.service.config.Checker.Jobs.Get(id)
		switch {
		case errors.Is(err, queue.ErrNotFound), err == nil && part.Owner != g.owner.GetName():
			return nil, fmt.Errorf("%w: it was to reuse %.60q, which may just have been removed", queue.ErrNotFound, id)
		case err != nil:
			return nil, err
		case part.FlowRun == 0 || g.reused[id]:
			return nil, policy.Invalid("job %s is no flow's step, or is reused twice", id)
		case len(parts) > 0 && part.RetryOf != parts[len(parts)-1].ID:
			return nil, policy.Invalid("job %s is not a retry of the job before it", id)
		}
		g.reused[id] = true
		parts = append(parts, part)
	}
	return parts, nil
}

// link gives a step the edges that its request names.
func (g *graph) link(request *jobv1.RunJobRequest, spec *queue.StepSpec) error {
	needed := map[string]graphStep{}
	for _, names := range job.AwaitedLists(request) {
		for _, name := range names {
			earlier, found := g.byName[name]
			if !found {
				return policy.Invalid("it waits for %.70q, which is not a step before it", name)
			}
			needed[name] = earlier
		}
	}
	spec.MaySkip = len(request.GetAfterFailure()) > 0
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		spec.Record.Needs = append(spec.Record.Needs, name)
		spec.Record.AwaitedJobs = append(spec.Record.AwaitedJobs, needed[name].lastJob())
		spec.MaySkip = spec.MaySkip || needed[name].maySkip
	}
	return nil
}

// newJob returns the checked spec of a step that is to run. With parts, only the members run that failed in the last of those.
func (g *graph) newJob(step *jobv1.Step, parts []queue.Job) (*job.Spec, error) {
	checker := g.service.config.Checker
	request := step.GetRequest()
	request.Name = cmp.Or(request.GetName(), step.GetName())
	if step.GetInputDirectory() != "" {
		request.Upload = g.upload
	}
	if err := fillParams(checker.Policy(), g.owner, request, step.GetParams()); err != nil {
		return nil, err
	}
	g.bytes += proto.Size(request)
	if g.bytes > maxFlowBytes {
		return nil, policy.Invalid("with their parameters filled in, the steps are larger than the limit of %d MiB", maxFlowBytes>>20)
	}
	spec, err := newSpec(request)
	if err != nil {
		return nil, err
	}
	spec.ID = uuid.NewString()
	spec.Owner = g.owner.GetName()
	if len(parts) > 0 {
		if err := g.keepFailedMembers(&spec, parts[len(parts)-1]); err != nil {
			return nil, err
		}
	}
	g.members += len(spec.Members)
	if g.members > maxFlowMembers {
		return nil, policy.Invalid("a flow's arrays may have at most 200,000 members between them")
	}

	warnings, err := checker.complete(g.owner, &spec, g.resolve)
	g.warnings = append(g.warnings, warnings...)
	return &spec, err
}

// keepFailedMembers makes a spec a retry of those members of an array that did not succeed.
func (g *graph) keepFailedMembers(spec *job.Spec, last queue.Job) (err error) {
	sameColumns := func(member job.Member) bool { return len(member.Values) == len(spec.Request.GetArray().GetColumns()) }
	if !last.IsArray() || !last.Ended() || last.Status.GetSucceeded() || len(spec.Members) == 0 {
		return fmt.Errorf("%w %s is not an array that has failed, or the step is no array", queue.ErrState, last.ID)
	}
	spec.Members, err = g.service.config.Members.All(last, true)
	if err != nil {
		return err
	}
	if len(spec.Members) == 0 || !sameColumns(spec.Members[0]) {
		return policy.Invalid("its members are not those of the array %s", last.ID)
	}
	spec.RetryOf = last.ID
	spec.Partial = true
	spec.Request.Array.Range = ""
	return nil
}

// resolve is [resolveDependencies] for a step. It names the very jobs that have each earlier step's results, and follows no
// other retry of those.
func (g *graph) resolve(spec *job.Spec) error {
	request := spec.Request
	d := &dependencies{spec: spec, byID: map[string]job.Dependency{}}
	request.InputNames = map[string]string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(request.GetInputFrom()))) {
		earlier := g.byName[name]
		request.InputNames[earlier.lastJob()] = name
		request.Private = request.GetPrivate() || earlier.private
		for _, id := range earlier.jobs {
			d.add(job.Dependency{ID: id, ReadsFiles: true})
		}
		if len(earlier.jobs) > 1 {
			spec.InputSources = append(spec.InputSources, &jobv1.InputSource{Id: earlier.lastJob(), Jobs: earlier.jobs})
		}
	}

	named := map[string]string{}
	for _, names := range job.AwaitedLists(request) {
		for i, name := range names {
			names[i] = g.byName[name].lastJob()
			named[names[i]] = name
		}
	}
	for id, name := range named {
		wanted := dependencyOn(id, request)
		if wanted.MustSucceed && wanted.MustFail {
			return job.Invalid("it could never start, since step %s would have to both succeed and fail", name)
		}
		d.add(wanted)
	}
	spec.After = slices.Collect(maps.Values(d.byID))
	return nil
}

// fillParams gives a request's command the values of a flow's parameters.
func fillParams(p *policy.Policy, owner policy.User, request *jobv1.RunJobRequest, params map[string]string) error {
	if len(params) == 0 {
		return nil
	}
	if err := applyPool(p.Config, owner, request); err != nil {
		return err
	}
	filled, err := placeholder.FillParams(placeholder.Command{
		Program:     request.GetProgram(),
		Args:        request.GetArgs(),
		Shell:       request.GetHere().GetVariables()["SHELL"],
		NoVariables: p.Config.Pools[request.GetPool()].Kind().Site == pool.Outside,
	}, params, request.GetArray() != nil)
	if err != nil {
		return job.Invalid("%v", err)
	}
	request.Program = filled.Program
	request.Args = filled.Args
	maps.Copy(filled.Variables, request.GetEnv())
	request.Env = filled.Variables
	return nil
}
