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
	// maxFlowEntries bounds the links that one submit makes, since each step gets inputs of its own.
	maxFlowEntries = 500_000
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
	asked := queue.FlowSpec{Owner: owner, Key: request.GetKey(), Fingerprint: flowFingerprint(flow)}
	number, err := f.Intake.FindRepeat(asked)
	if number != 0 || err != nil {
		return FlowReceipt{Number: number, Existed: true}, err
	}
	if err := f.claimHere(caller, flow); err != nil {
		return FlowReceipt{}, err
	}
	run, err := f.check(caller, flow)
	if err != nil || request.GetDryRun() {
		return FlowReceipt{Warnings: run.warnings}, err
	}
	run.spec.Key = asked.Key
	run.spec.Fingerprint = asked.Fingerprint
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
func (f *Flows) store(ctx context.Context, run checkedRun, inputsID string, hook func(*store.Tx, int64) error) (receipt FlowReceipt, err error) {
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
		receipt.Number, receipt.Existed, err = f.Intake.Submit(run.spec, hook)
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
	sizes := map[string]files.PartSize{}
	var total files.PartSize
	err := f.Service.config.Storage.Inputs.Read(ctx, inputsID, func(all string) (err error) {
		for i, step := range run.spec.Steps {
			if step.Job == nil || !step.Job.HasInputs() {
				continue
			}
			name := run.inputDirectories[i]
			if _, isKnown := sizes[name]; !isKnown {
				sizes[name], err = files.SizeOfPart(all, name)
			}
			step.Job.InputBytes = sizes[name].Bytes
			if err := cmp.Or(err, checkDiskLimit(*step.Job, step.Job.InputBytes)); err != nil {
				return inStep(step.Record.GetName(), err)
			}
			total.Bytes += sizes[name].Bytes
			total.Entries += sizes[name].Entries
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case total.Entries > maxFlowEntries:
		return fmt.Errorf("%w: the steps' inputs have %d files, directories and links between them, and the most is %d; "+
			"give them to one step, and the others input_from that one", files.ErrLimit, total.Entries, maxFlowEntries)
	}
	return f.Service.checkTotalDisk(run.owner, total.Bytes)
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
