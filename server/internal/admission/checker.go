package admission

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/notify"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/pool"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/internal/secrets"
	"github.com/jobd/jobd/worker"
)

// ErrNeverFits is the error for a job that asks for more than there is.
var ErrNeverFits = errors.New("the job could never start")

// Checker completes and checks specs.
type Checker struct {
	// Policy returns the one in force.
	Policy  func() *policy.Policy
	Jobs    *queue.Jobs
	Pools   *queue.Pools
	Files   *files.Store
	Secrets *secrets.Vault
}

// Complete fills in all that a spec leaves open, or refuses it. It returns warnings about what the request asks for.
func (c *Checker) Complete(owner policy.User, spec *job.Spec, find Finder) (warnings []string, _ error) {
	return c.complete(owner, spec, func(spec *job.Spec) error {
		if err := resolveDependencies(spec, find, c.Jobs.Retries()); err != nil {
			return err
		}
		return c.inheritPrivacy(owner, spec)
	})
}

// inheritPrivacy makes a job private if it reads the files of one that is, and refuses those to any other user but an admin.
func (c *Checker) inheritPrivacy(owner policy.User, spec *job.Spec) error {
	for _, dependency := range spec.After {
		if !dependency.ReadsFiles {
			continue
		}
		source, err := c.Jobs.Get(dependency.ID)
		if err != nil {
			return err
		}
		if !source.Options.Private {
			continue
		}
		if err := owner.CheckReadsPrivate(source.Owner); err != nil {
			return fmt.Errorf("it cannot read the files of job %s: %w", source.ID, err)
		}
		spec.Request.Private = true
	}
	return nil
}

// complete is Complete with a function that gives the spec its After and InputSources, and gives its request whole ids.
func (c *Checker) complete(owner policy.User, spec *job.Spec, resolve func(*job.Spec) error) (warnings []string, _ error) {
	p := c.Policy().ForAdmission()
	warnings, err := applyDefaults(p, owner, spec.Request)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.Secrets.CheckRequest(owner.GetName(), spec.Request), notify.CheckWish(p.Config, owner, spec.Request)); err != nil {
		return nil, err
	}
	spec.Request.Private = spec.Request.GetPrivate() || job.HasSecrets(spec.Request)
	if err := resolve(spec); err != nil {
		return nil, err
	}
	runtimeFailed, err := c.checkRunnable(p, owner, spec)
	if runtimeFailed { // a fallback may take the job
		_, err = c.checkRunnable(p, owner, spec)
	}
	if err != nil {
		return nil, err
	}
	if err := c.keepCheckpoint(spec); err != nil {
		return nil, err
	}
	return warnings, c.checkCapacity(p, owner, spec)
}

// checkRunnable refuses a spec that the worker would refuse, for any of its members, and sets what its node needs.
// It reports whether the error is that of a runtime which was thought to work.
func (c *Checker) checkRunnable(p *policy.Policy, owner policy.User, spec *job.Spec) (runtimeFailed bool, _ error) {
	choice, err := p.CheckSandbox(owner, *spec)
	if err != nil {
		return false, err
	}
	site := p.Config.Pools[spec.Request.GetPool()].Kind().Site
	hardest := *spec
	if len(spec.Members) > 0 {
		hardest, err = compileArray(spec, site)
		if err != nil {
			return false, err
		}
	}
	if site == pool.Outside {
		return false, checkForConsumer(p, hardest)
	}

	forWorker := p.WorkerSpec(owner, hardest, choice)
	for _, id := range spec.Request.GetInputFrom() {
		forWorker.Inputs[spec.InputName(id)] = c.Files.Dir(id)
	}
	forWorker.Devices, err = p.Devices(spec.Request.GetDevices())
	if err != nil {
		return false, err
	}
	spec.Needs = needsOf(spec.Request, choice)
	err = p.CheckSpec(forWorker)
	return p.Runtimes.RecheckAfter(err), err
}

// checkForConsumer checks only the text of a job that this server does not run. Such a job need name no program.
func checkForConsumer(p *policy.Policy, spec job.Spec) error {
	whole := spec.ForWorker(nil)
	return p.CheckSpec(worker.Spec{
		Program: cmp.Or(whole.Program, "-"),
		Args:    whole.Args,
		Env:     whole.Env,
		Vars:    whole.Vars,
		WorkDir: whole.WorkDir,
	})
}

func needsOf(request *jobv1.RunJobRequest, choice runtimes.Choice) job.Needs {
	switch {
	case choice.Capabilities().Remote:
		return job.LabelNeeds(request.GetRequire())
	case request.GetRuntime() == worker.Process().Name():
		return job.NeedsOf(request, nil)
	}
	return job.NeedsOf(request, append([]string{request.GetRuntime()}, choice.Others...))
}

// keepCheckpoint has a restored job keep the job that it is restored from, and run on the node that has the checkpoint.
func (c *Checker) keepCheckpoint(spec *job.Spec) error {
	if spec.RestoredFrom == "" {
		return nil
	}
	saved, err := c.Jobs.Get(spec.RestoredFrom)
	if errors.Is(err, queue.ErrNotFound) {
		return fmt.Errorf("%w was restored from job %s, which has been removed", queue.ErrState, spec.RestoredFrom)
	}
	if err != nil {
		return err
	}
	spec.After = append(spec.After, job.Dependency{ID: saved.ID, ReadsFiles: true})
	spec.Needs = job.NodeNeeds(saved.Node()) + spec.Needs
	return nil
}

// checkCapacity refuses a spec that could never start, and settles how many of an array's members run at once.
func (c *Checker) checkCapacity(p *policy.Policy, owner policy.User, spec *job.Spec) error {
	settings := p.Config.Pools[spec.Request.GetPool()]
	site := settings.Kind().Site
	if site != pool.OnNode {
		spec.Reserve = job.Resources{}
	}
	if site == pool.OnNode && spec.Reserve.Memory == 0 {
		spec.UnreservedMemory = spec.Request.GetLimits().GetMemoryBytes()
	}
	fit, err := c.Pools.CheckFit(*spec, queue.OwnerLimits(owner))
	if err != nil {
		return err
	}
	if fit.Refusal != "" {
		return fmt.Errorf("%w: %s", ErrNeverFits, fit.Refusal)
	}

	array := spec.Request.GetArray()
	if array == nil || array.GetParallel() != 0 {
		return nil
	}
	if spec.Request.GetGroup() != "" { // which then alone says how many run at once
		array.Parallel = int32(min(len(spec.Members), job.MaxGroupParallel))
		return nil
	}
	switch site {
	case pool.OnNode:
		// A cluster that has no worker yet has no capacity, so this node's own CPUs stand in.
		cpus := cmp.Or(fit.Capacity.CPUs(), p.Config.Capacity().CPUs)
		array.Parallel = int32(max(1, math.Ceil(cpus)))
	case pool.OnRemoteMachine:
		array.Parallel = int32(*settings.Slots)
	case pool.Outside:
		array.Parallel = int32(len(spec.Members))
	}
	return nil
}
