package runner

import (
	"context"
	"fmt"
	"time"

	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/provider"
	"github.com/jobd/jobd/worker"
)

// launch returns a job's new attempt, or else stores why there is none.
func launch(r *run) Attempt {
	crash.Point("claimed")
	l := &launcher{run: r}
	attempt, err := l.start()
	if l.runtimeFailed { // a fallback may run the job
		attempt, err = l.start()
	}
	if err != nil {
		recorder{r}.recordLaunchError(err)
		return nil
	}
	crash.Point("launched")
	echo(r, attempt, worker.OutputOptions{})
	return attempt
}

// launcher gets an attempt all that it needs, and starts it.
type launcher struct {
	*run
	// spec is held only during the launch, since it may be a megabyte.
	spec job.Spec
	// trustsImage is [policy.Policy.TrustsImage].
	trustsImage bool
	// runtimeFailed is set if a runtime that was thought to work has turned out not to.
	runtimeFailed bool
}

// start makes one try at a launch: it reads the spec, gets the machine or the image, opens the secrets, prepares the
// files, and starts the attempt.
func (l *launcher) start() (Attempt, error) {
	if err := l.readSpec(); err != nil {
		return nil, err
	}
	spec, err := l.workerSpec()
	if err != nil {
		return nil, err
	}
	switch {
	case spec.Runtime.Capabilities().Remote || l.job.Status.GetInstance() != "":
		spec.Runtime, err = l.reachMachine()
	case l.spec.Request.GetImage() != "":
		spec, err = l.withImage(spec)
	}
	if err != nil {
		return nil, err
	}
	spec.Secrets, err = l.config.Secrets.Open(l.job.Owner, l.spec.Request)
	if err != nil {
		return nil, err
	}
	if err := l.prepare(&spec); err != nil {
		return nil, err
	}
	crash.Point("prepared")
	return l.handOver(spec)
}

func (l *launcher) readSpec() error {
	details, err := l.config.Jobs.Details(l.job)
	if err != nil {
		return err
	}
	if details.Damage != nil {
		l.config.Logger.Error("cannot read a job's record", "job", l.job.ID, "error", details.Damage)
		return job.Invalid(store.DamagedRecord)
	}
	l.spec = details.Spec
	return nil
}

// workerSpec returns all of the worker's spec that takes neither the image's content nor any file.
// It goes by the owner's entry as it is now, which may be long after the job was submitted.
func (l *launcher) workerSpec() (worker.Spec, error) {
	p := l.config.Policy()
	owner, err := p.FindOwner(l.job.Owner)
	if err != nil {
		return worker.Spec{}, err
	}
	spec, err := confine(p, owner, l.spec)
	if err != nil {
		return spec, err
	}
	spec.ID = l.id
	spec.WarmPool = l.job.Pool
	l.job.Identity().Apply(&spec)
	l.trustsImage = p.TrustsImage(owner, l.spec.Request)
	if err := l.runner.diskTotals.update(owner); err != nil {
		return spec, err
	}

	if l.job.RestoredFrom != "" {
		saved, err := l.config.Jobs.Get(l.job.RestoredFrom)
		if err != nil {
			return spec, err
		}
		spec.Restore = saved.AttemptID(saved.Attempt())
		if saved.Status.GetFallback() != "" {
			spec.Note = policy.RestoredInFallback
		}
	}
	if spec.Here != nil {
		spec.Env = withVisibleGPUs(spec.Env, l.job.Status.GetGpus())
		return spec, nil
	}
	spec.Devices, err = p.Devices(l.spec.Request.GetDevices())
	if err != nil {
		return spec, err
	}
	spec.GPUs, err = p.Devices(l.job.Status.GetGpus())
	return spec, err
}

// confine checks a job against its owner's entry, and returns it for the worker, with its runtime and its uid.
func confine(p *policy.Policy, owner policy.User, stored job.Spec) (worker.Spec, error) {
	choice, err := p.CheckSandbox(owner, stored)
	if err != nil {
		return worker.Spec{}, err
	}
	if choice.Runtime == nil {
		return worker.Spec{}, job.Invalid("its pool has just become external")
	}
	spec := p.WorkerSpec(owner, stored, choice)
	spec.PrivateUID, err = p.PrivateUID(owner, spec.RunAs)
	return spec, err
}

// withImage returns a spec with its image's content.
func (l *launcher) withImage(spec worker.Spec) (worker.Spec, error) {
	content, pulled, err := l.image.get(l.spec.Request, l.trustsImage)
	if err != nil {
		return spec, err
	}
	if pulled { // that may have taken long, so the owner's entry is read again
		spec, err = l.workerSpec()
		if err != nil {
			return spec, err
		}
	}
	if l.spec.Request.GetNoEntrypoint() {
		content.Entrypoint = nil
	}
	spec.Image = &content
	return spec, nil
}

// unreachableError is the error for a remote pool's machine. Its text is fit for a job's owner.
type unreachableError struct{ error }

// reachMachine returns the runtime for the machine that a remote job is to run on.
func (l *launcher) reachMachine() (worker.Runtime, error) {
	settings := l.config.Policy().Config.Pools[l.job.Pool]
	instance := l.job.Status.GetInstance()
	kindHasChanged := !settings.Kind().RunsRemotely() || settings.Kind().HasFleet() != (instance != "")
	if kindHasChanged {
		return nil, errInterrupted
	}
	ctx, done := l.interruptible()
	defer done()

	if instance != "" {
		runtime, err := l.config.Fleets.Reach(ctx, l.job.Pool, instance)
		if err != nil {
			return nil, errInterrupted // another instance can take the job
		}
		return runtime, nil
	}
	machine, err := runtimes.Reach(ctx, settings, provider.ConnectInfo{}, "")
	if ctx.Err() != nil {
		return nil, errInterrupted
	}
	if err != nil {
		return nil, fmt.Errorf("the pool %s cannot run jobs: %w", l.job.Pool, unreachableError{err})
	}
	return machine.Runtime, nil
}

// prepare gives a spec its files, which may be on other nodes, and last its lease.
func (l *launcher) prepare(spec *worker.Spec) error {
	ctx, done := l.interruptible()
	defer done()
	ctx = cluster.WithCaller(ctx, cluster.Caller{Name: l.job.Owner, Own: true})
	err := l.prepareFiles(ctx, spec)
	if ctx.Err() != nil {
		return errInterrupted
	}
	if err != nil {
		return err
	}
	spec.Lease, err = l.awaitLease(ctx)
	return err
}

// prepareFiles gives a spec its $JOB_DIR, with the job's inputs in it, and the directories of the jobs that it reads.
func (l *launcher) prepareFiles(ctx context.Context, spec *worker.Spec) error {
	for _, id := range l.spec.Request.GetInputFrom() {
		dir, err := l.config.Storage.InputDir(ctx, l.spec, id)
		if err != nil {
			return err
		}
		if err := l.keepReadable(spec, id, dir); err != nil {
			return err
		}
		spec.Inputs[l.spec.InputName(id)] = dir
	}
	makeJobDir := func(inputs string) (err error) {
		spec.Dir, err = l.config.Files.Prepare(l.job.ID, inputs)
		return err
	}
	if !l.spec.HasInputs() {
		return makeJobDir("")
	}
	return l.config.Storage.Inputs.Read(ctx, l.job.Root, makeJobDir)
}

func (l *launcher) handOver(spec worker.Spec) (Attempt, error) {
	runtime := spec.Runtime.Name()
	asked := l.spec.Request.GetRuntime()
	l.config.Metrics.Launched(runtime, asked)
	if runtime != asked {
		l.config.Audit.Record(l.job.Owner, "fallback", "job", l.job.ID, "runtime", runtime, "reason", spec.Note)
	}
	l.handedOver = time.Now()
	attempt, err := l.config.Worker.Start(spec)
	if err == nil && l.runner.warmer.follow(l.spec, spec) {
		l.runner.tasks.Go(func() { l.runner.warmer.refillAfter(attempt) })
	}
	l.runtimeFailed = l.config.Policy().Runtimes.RecheckAfter(err)
	if l.runtimeFailed {
		l.config.Metrics.LaunchFailed(runtime)
	}
	return attempt, err
}
