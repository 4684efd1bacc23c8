package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/notify"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

// dueVariable tells a schedule's job which due time it is for.
const dueVariable = "SCHEDULED_AT"

// Scheduled admits the job or the flow of a schedule: once when the schedule is added, and again for each run.
type Scheduled struct {
	Service *Service
	Flows   *Flows
}

// Accepted is what a schedule keeps of its admission.
type Accepted struct {
	// InputsID is that under which its input files are now kept, or is empty if it has none.
	InputsID   string
	InputBytes int64
	Warnings   []string
}

// RequestsOf returns the request of a schedule's job, or those of its flow's steps.
func RequestsOf(schedule *jobv1.Schedule) []*jobv1.RunJobRequest {
	if schedule.GetJob() != nil {
		return []*jobv1.RunJobRequest{schedule.GetJob()}
	}
	var requests []*jobv1.RunJobRequest
	for _, step := range schedule.GetFlow().GetSteps() {
		requests = append(requests, step.GetRequest())
	}
	return requests
}

// Accept refuses a schedule whose job or flow could not be submitted now, and keeps its input files.
// It gives the requests that have `here` the caller's account, and fills in no other default.
func (s *Scheduled) Accept(ctx context.Context, caller policy.User, schedule *jobv1.Schedule) (accepted Accepted, _ error) {
	if err := checkRepeatable(schedule); err != nil {
		return accepted, err
	}
	for _, request := range RequestsOf(schedule) {
		if err := claimHere(s.Service.config.Checker.Policy(), caller, request); err != nil {
			return accepted, err
		}
	}
	done, err := s.Service.takeArrayTurn(ctx, caller.GetName())
	if err != nil {
		return accepted, err
	}
	defer done()
	accepted.Warnings, err = s.dryRun(caller, forRun(schedule, time.Now()))
	upload := uploadOf(schedule)
	if err != nil || upload == "" {
		return accepted, err
	}

	inputs := s.Service.config.Storage.Inputs
	accepted.InputsID = uuid.NewString()
	if err := inputs.Adopt(ctx, caller.GetName(), upload, accepted.InputsID); err != nil {
		return Accepted{}, err
	}
	err = inputs.Read(ctx, accepted.InputsID, func(dir string) (err error) {
		accepted.InputBytes, err = files.SizeOf(dir)
		return err
	})
	if err == nil {
		err = s.Service.checkTotalDisk(caller, accepted.InputBytes)
	}
	if err != nil {
		s.Release(ctx, accepted.InputsID)
		return Accepted{}, err
	}
	store.LogFailure(s.Service.config.Logger, "remove an upload", inputs.Discard(ctx, caller.GetName(), upload))
	return accepted, nil
}

// Release deletes the input files that Accept has kept under an id, which may be empty.
func (s *Scheduled) Release(ctx context.Context, inputsID string) {
	if inputsID != "" {
		s.Service.removeInputs(ctx, "a schedule", inputsID)
	}
}

func uploadOf(schedule *jobv1.Schedule) string {
	return cmp.Or(schedule.GetJob().GetUpload(), schedule.GetFlow().GetUpload())
}

// checkRepeatable refuses what makes sense for one submit only.
func checkRepeatable(schedule *jobv1.Schedule) error {
	if (schedule.GetJob() == nil) == (schedule.GetFlow() == nil) {
		return policy.Invalid("a schedule needs either a job or a flow")
	}
	for _, step := range schedule.GetFlow().GetSteps() {
		if step.GetRequest() == nil || step.GetUnchanged() || len(step.GetReuse()) > 0 {
			return inStep(step.GetName(), policy.Invalid("a scheduled flow reuses nothing, so each step needs a request alone"))
		}
	}
	for _, r := range RequestsOf(schedule) {
		switch {
		case r.GetKey() != "" || r.GetStartAt() != nil:
			return policy.Invalid("a schedule makes a new job at each due time, so it takes no --key or --at")
		case r.GetStdin() || r.GetTerminal() != nil || r.GetHoldOutput():
			return policy.Invalid("a schedule's job runs with no client, so it takes no stdin, terminal or hold_output")
		}
	}
	return nil
}

// forRun returns a copy of a schedule, whose requests say which schedule and due time they are for.
func forRun(schedule *jobv1.Schedule, due time.Time) *jobv1.Schedule {
	schedule = proto.CloneOf(schedule)
	for _, request := range RequestsOf(schedule) {
		proto.Merge(request, &jobv1.RunJobRequest{
			Labels: map[string]string{job.ScheduleLabel: schedule.GetName()},
			Env:    map[string]string{dueVariable: due.UTC().Format(time.RFC3339)},
		})
	}
	if schedule.GetJob() != nil && schedule.GetJob().GetName() == "" {
		schedule.Job.Name = schedule.GetName()
	}
	return schedule
}

// dryRun checks a run, and stores nothing.
func (s *Scheduled) dryRun(owner policy.User, run *jobv1.Schedule) (warnings []string, _ error) {
	if run.GetFlow() != nil {
		checked, err := s.Flows.check(owner, run.GetFlow())
		return checked.warnings, err
	}
	_, warnings, err := s.checkJob(owner, run.GetJob())
	return warnings, err
}

// checkJob returns the complete spec of a run that is one job.
func (s *Scheduled) checkJob(owner policy.User, request *jobv1.RunJobRequest) (_ job.Spec, warnings []string, _ error) {
	spec, err := newSpec(request)
	if err != nil {
		return spec, nil, err
	}
	spec.ID = uuid.NewString()
	spec.Owner = owner.GetName()
	warnings, err = s.Service.config.Checker.Complete(owner, &spec, s.finderOf(owner))
	return spec, warnings, err
}

// finderOf takes a name for the owner's latest job with that name at the time of each run.
func (s *Scheduled) finderOf(owner policy.User) Finder {
	return func(id string) (queue.Job, error) {
		return s.Service.config.Checker.Jobs.Find(id, queue.Viewpoint{Caller: owner.GetName(), Reach: owner.Reach()})
	}
}

// Due is one run of a schedule that has been accepted.
type Due struct {
	Schedule *jobv1.Schedule
	InputsID string
	At       time.Time
	// Record is called in the transaction that stores the run, with its job or its flow's number, and any warning.
	// Its error undoes the run.
	Record func(*store.Tx, *jobv1.ScheduleRun) error
}

// Submit stores a run under its owner's entry as that is now, and returns the specs of its jobs.
func (s *Scheduled) Submit(ctx context.Context, due Due) ([]*job.Spec, error) {
	owner, err := s.Service.config.Checker.Policy().FindOwner(due.Schedule.GetOwner())
	if err != nil {
		return nil, err
	}
	run := forRun(due.Schedule, due.At)
	made := &jobv1.ScheduleRun{Message: s.dropUnusableDestinations(owner, run)}
	if run.GetFlow() == nil {
		spec, err := s.submitJob(ctx, owner, run.GetJob(), due.InputsID, func(tx *store.Tx, j queue.Job) error {
			made.JobId = j.ID
			made.JobNumber = j.Number
			return due.Record(tx, made)
		})
		return []*job.Spec{&spec}, err
	}
	checked, err := s.Flows.check(owner, run.GetFlow())
	if err != nil {
		return nil, err
	}
	checked.spec.Schedule = run.GetName()
	receipt, err := s.Flows.store(ctx, checked, due.InputsID, func(tx *store.Tx, number int64) error {
		made.FlowRunNumber = number
		return due.Record(tx, made)
	})
	return receipt.Jobs, err
}

// dropUnusableDestinations lets a run go ahead without the destinations that have left the config, or that its owner may no
// longer use. It says why it has dropped one, if it has.
func (s *Scheduled) dropUnusableDestinations(owner policy.User, run *jobv1.Schedule) (warning string) {
	settings := s.Service.config.Checker.Policy().Config
	drop := func(destinations *[]string, on *jobv1.NotifyOn) {
		*destinations = slices.DeleteFunc(*destinations, func(name string) bool {
			err := notify.CheckWish(settings, owner, &jobv1.Flow{Notify: []string{name}})
			if err != nil {
				warning = fmt.Sprintf("its end is not told to %.100s: %v", name, err)
			}
			return err != nil
		})
		if len(*destinations) == 0 {
			*on = jobv1.NotifyOn_NOTIFY_ON_UNSPECIFIED
		}
	}
	for _, request := range RequestsOf(run) {
		drop(&request.Notify, &request.NotifyOn)
	}
	if flow := run.GetFlow(); flow != nil {
		drop(&flow.Notify, &flow.NotifyOn)
	}
	return warning
}

func (s *Scheduled) submitJob(
	ctx context.Context, owner policy.User, request *jobv1.RunJobRequest, inputsID string, hook queue.SubmitHook,
) (job.Spec, error) {
	spec, _, err := s.checkJob(owner, request)
	if err != nil {
		return spec, err
	}
	giveInputs := func(id string) error { return s.Service.config.Storage.Inputs.Share(ctx, inputsID, id) }
	_, err = s.Service.submit(ctx, owner, spec, giveInputs, hook)
	return spec, err
}
