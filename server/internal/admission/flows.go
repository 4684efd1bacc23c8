package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/notify"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

const (
	maxFlowName = 1024
	// sharesAtOnce is how many steps are given their inputs side by side, so that their syncs overlap.
	sharesAtOnce = 16
)

// Flows admits the runs of flows. Each step goes through the same checks as any job.
type Flows struct {
	Service *Service
	Intake  *queue.FlowIntake
}

// FlowReceipt is the answer to a flow's submit.
type FlowReceipt struct {
	// Number is 0 after a dry run.
	Number int64
	// Existed is whether an earlier request with the same key made the run.
	Existed bool
	// Jobs has the specs of the steps that were given new jobs.
	Jobs     []*job.Spec
	Warnings []string
}

// Submit stores a flow's run. It takes over the request.
func (f *Flows) Submit(ctx context.Context, caller policy.User, request *jobv1.RunFlowRequest) (FlowReceipt, error) {
	owner := caller.GetName()
	flow := request.GetFlow()
	if len(request.GetKey()) > maxText {
		return FlowReceipt{}, policy.Invalid("the key is longer than the limit of %d bytes", maxText)
	}
	done, err := f.Service.takeArrayTurn(ctx, owner)
	if err != nil {
		return FlowReceipt{}, err
	}
	defer done()
	number, existed, err := f.Intake.FindRepeat(owner, request.GetKey())
	if existed || err != nil {
		return FlowReceipt{Number: number, Existed: existed}, err
	}
	if err := f.claimHere(caller, flow); err != nil {
		return FlowReceipt{}, err
	}
	run, err := f.check(caller, flow)
	if err != nil || request.GetDryRun() {
		return FlowReceipt{Warnings: run.warnings}, err
	}
	run.spec.Key = request.GetKey()
	run.spec.AfterRun = request.AfterRun
	if flow.GetUpload() == "" {
		return f.store(ctx, run, "", nil)
	}

	inputs := f.Service.config.Storage.Inputs
	scratchID := uuid.NewString()
	defer f.Service.removeInputs(ctx, "a flow", scratchID)
	if err := inputs.Adopt(ctx, owner, flow.GetUpload(), scratchID); err != nil {
		return FlowReceipt{}, err
	}
	receipt, err := f.store(ctx, run, scratchID, nil)
	if err == nil {
		store.LogFailure(f.Service.config.Logger, "remove an upload", inputs.Discard(ctx, owner, flow.GetUpload()))
	}
	return receipt, err
}

// claimHere gives each step that runs outside any sandbox the account of the caller.
func (f *Flows) claimHere(caller policy.User, flow *jobv1.Flow) error {
	for _, step := range flow.GetSteps() {
		if err := claimHere(f.Service.config.Checker.Policy(), caller, step.GetRequest()); err != nil {
			return inStep(step.GetName(), err)
		}
	}
	return nil
}

// inStep begins an error with a step's name. Clients find that step's line by it.
func inStep(name string, err error) error { return fmt.Errorf("step %.64s: %w", name, err) }

// CheckFlowName returns a [policy.ErrInvalid] for a name that no flow can have.
func CheckFlowName(name string) error {
	if name == "" || len(name) > maxFlowName || strings.ContainsRune(name, 0) {
		return policy.Invalid("a flow needs a name of up to %d bytes, with no NUL byte", maxFlowName)
	}
	return nil
}

// checkedRun is a run that lacks only its input files.
type checkedRun struct {
	owner policy.User
	spec  queue.FlowSpec
	// inputDirectories has one for each of the spec's steps. It is empty if the step needs no files.
	inputDirectories []string
	warnings         []string
}

// check completes and checks each step. It takes over the flow.
func (f *Flows) check(owner policy.User, flow *jobv1.Flow) (checkedRun, error) {
	name := flow.GetName()
	if err := CheckFlowName(name); err != nil {
		return checkedRun{}, err
	}
	if len(flow.GetSteps()) == 0 || len(flow.GetSteps()) > maxSteps {
		return checkedRun{}, policy.Invalid("a flow needs from 1 to %d steps, and this one has %d", maxSteps, len(flow.GetSteps()))
	}
	if err := notify.CheckWish(f.Service.config.Checker.Policy().Config, owner, flow); err != nil {
		return checkedRun{}, err
	}

	g := &graph{service: f.Service, owner: owner, upload: flow.GetUpload(), byName: map[string]graphStep{}, reused: map[string]bool{}}
	run := checkedRun{owner: owner}
	for _, step := range flow.GetSteps() {
		if err := g.add(step); err != nil {
			return checkedRun{}, inStep(step.GetName(), err)
		}
		run.inputDirectories = append(run.inputDirectories, step.GetInputDirectory())
	}
	run.warnings = slices.Compact(slices.Sorted(slices.Values(g.warnings)))
	run.spec = queue.FlowSpec{
		Owner:  owner.GetName(),
		Name:   name,
		Notify: &jobv1.Flow{Notify: flow.GetNotify(), NotifyOn: flow.GetNotifyOn()},
		Steps:  g.steps,
	}
	return run, nil
}

// store gives a run's steps their parts of the inputs that are kept under an id, and then stores it.
func (f *Flows) store(ctx context.Context, run checkedRun, inputsID string, along func(*store.Tx, int64) error) (receipt FlowReceipt, err error) {
	receipt.Warnings = run.warnings
	for _, step := range run.spec.Steps {
		if step.Job != nil {
			receipt.Jobs = append(receipt.Jobs, step.Job)
		}
	}
	if err := f.measureInputs(ctx, run, inputsID); err != nil {
		return FlowReceipt{}, err
	}
	err = f.shareInputs(ctx, run, inputsID)
	if err == nil {
		crash.Point("checked")
		receipt.Number, receipt.Existed, err = f.Intake.Submit(run.spec, along)
	}
	// After an outage the run may have been stored after all, so its inputs stay for the sweep to judge.
	inputsUnused := receipt.Existed || (err != nil && !errors.Is(err, store.ErrUnavailable))
	for _, spec := range receipt.Jobs {
		if inputsUnused && spec.HasInputs() {
			f.Service.removeInputs(ctx, "a step that was not stored", spec.ID)
		}
	}
	return receipt, err
}

// measureInputs gives each new job the size of its inputs, and refuses those that are past a limit.
func (f *Flows) measureInputs(ctx context.Context, run checkedRun, inputsID string) error {
	if inputsID == "" {
		return nil
	}
	sizes := map[string]int64{}
	var total int64
	err := f.Service.config.Storage.Inputs.Read(ctx, inputsID, func(all string) error {
		for i, step := range run.spec.Steps {
			if step.Job == nil || !step.Job.HasInputs() {
				continue
			}
			var err error
			step.Job.InputBytes, err = sizeOfPart(sizes, all, run.inputDirectories[i])
			if err := cmp.Or(err, checkDiskLimit(*step.Job, step.Job.InputBytes)); err != nil {
				return inStep(step.Record.GetName(), err)
			}
			total += step.Job.InputBytes
		}
		return nil
	})
	if err != nil {
		return err
	}
	return f.Service.checkTotalDisk(run.owner, total)
}

// sizeOfPart returns the size of one directory of a flow's inputs, and remembers that in known.
func sizeOfPart(known map[string]int64, all, name string) (int64, error) {
	if bytes, found := known[name]; found {
		return bytes, nil
	}
	dir, err := files.Part(all, name)
	if err != nil {
		return 0, err
	}
	known[name], err = files.SizeOf(dir)
	return known[name], err
}

func (f *Flows) shareInputs(ctx context.Context, run checkedRun, inputsID string) error {
	sharing, ctx := errgroup.WithContext(ctx)
	sharing.SetLimit(sharesAtOnce)
	for i, step := range run.spec.Steps {
		if step.Job == nil || !step.Job.HasInputs() {
			continue
		}
		sharing.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return f.Service.config.Storage.Inputs.SharePart(ctx, inputsID, run.inputDirectories[i], step.Job.ID)
		})
	}
	return sharing.Wait()
}
