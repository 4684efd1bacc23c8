package schedule

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/archive"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/outbox"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/secrets"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
	"github.com/jobd/jobd/worker/nss"
)

// transient are the errors that leave a due time to be tried again.
var transient = []error{
	errOvertaken, context.Canceled, context.DeadlineExceeded,
	store.ErrUnavailable, store.ErrClosed, store.ErrFull, files.ErrDiskFull, archive.ErrUnavailable, nss.ErrUnavailable,
}

// refusals are the errors whose text is fit for a schedule's owner.
var refusals = []error{
	policy.ErrDenied, policy.ErrInvalid, worker.ErrInvalid, worker.ErrNotAllowed, worker.ErrUnsupported, admission.ErrNeverFits,
	queue.ErrTooMany, queue.ErrNotFound, queue.ErrAmbiguous, queue.ErrState, files.ErrLimit, files.ErrNoFile, artifacts.ErrNoArchive,
	secrets.ErrNotFound,
}

func isAny(err error, kinds []error) bool {
	return slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

// advance takes a schedule that is due one step forward, and reports whether it has.
func (t *Timer) advance(ctx context.Context, e Entry, now time.Time) (moved bool, _ error) {
	times, err := timetableOf(e.settings)
	if err != nil { // its record is damaged, or its zone is no longer known
		return true, t.refuse(e, time.Time{}, e.nextDue, "it has been paused, since "+err.Error())
	}
	goingSince, err := t.outcomes.goingSince(t.config.Store.Read(), e)
	if err != nil {
		return false, err
	}
	step := decide(situation{settings: e.settings, times: times, due: e.nextDue, now: now, goingSince: goingSince})
	if step.action == wait {
		return false, nil
	}

	nextDue := times.next(step.due)
	run := &jobv1.ScheduleRun{Kind: jobv1.ScheduleRun_KIND_SKIPPED, DueAt: timestamppb.New(step.due), Count: step.count}
	if step.action == miss {
		run.Kind = jobv1.ScheduleRun_KIND_MISSED
	}
	if step.action != submit {
		return true, t.config.Store.Write(func(tx *store.Tx) error { return record(tx, e, nextDue, run) })
	}

	_, err = submitRun(ctx, t.config, e, nextDue, run)
	switch {
	case err == nil || isAny(err, transient):
		return true, err
	case isAny(err, refusals):
		return true, t.refuse(e, nextDue, step.due, err.Error())
	}
	t.config.Logger.Error("cannot submit a schedule's run", "owner", e.settings.GetOwner(), "schedule", e.settings.GetName(), "error", err)
	return true, t.refuse(e, nextDue, step.due, "the server could not submit it; the server's log says why")
}

// submitRun stores a schedule's job or flow, together with its record and its next due time.
func submitRun(ctx context.Context, config Config, e Entry, nextDue time.Time, run *jobv1.ScheduleRun) (*jobv1.ScheduleRun, error) {
	whole, err := loadWhole(config.Store.Read(), e)
	if err != nil {
		return nil, err
	}
	run.Kind = jobv1.ScheduleRun_KIND_SUBMITTED
	run.Count = 1
	crash.Point("due")
	specs, err := config.Admitter.Submit(ctx, admission.Due{
		Schedule: whole,
		InputsID: e.inputsID,
		At:       run.GetDueAt().AsTime(),
		Record: func(tx *store.Tx, made *jobv1.ScheduleRun) error {
			proto.Merge(run, made)
			return record(tx, e, nextDue, run)
		},
	})
	if err != nil {
		return nil, err
	}
	crash.Point("scheduled")
	if run.GetMessage() != "" {
		config.Logger.Warn("a schedule has lost a destination", "owner", whole.GetOwner(), "schedule", whole.GetName(), "problem", run.GetMessage())
	}
	config.Audit.RecordEach(whole.GetOwner(), "start", job.AuditStarts(specs, "schedule", whole.GetName()))
	return run, nil
}

// refuse records that a due time made no run, and tells whoever was to hear of that run's failure.
func (t *Timer) refuse(e Entry, nextDue, due time.Time, cause string) error {
	owner := e.settings.GetOwner()
	name := e.settings.GetName()
	cause = strings.ToValidUTF8(cause, "\uFFFD")
	whole, _ := loadWhole(t.config.Store.Read(), e) // without it, nobody is told
	var wish outbox.Wish = whole.GetJob()
	if whole.GetFlow() != nil {
		wish = whole.GetFlow()
	}
	err := t.config.Store.Write(func(tx *store.Tx) error {
		run := &jobv1.ScheduleRun{Kind: jobv1.ScheduleRun_KIND_REFUSED, DueAt: timestamppb.New(due), Count: 1, Message: cause}
		if err := record(tx, e, nextDue, run); err != nil {
			return err
		}
		outbox.Add(tx, wish, &jobv1.Notification{
			Type:      "schedule.failed",
			Timestamp: timestamppb.New(tx.Now),
			Owner:     owner,
			Name:      name,
			Cause:     cause,
			Schedule:  name,
		})
		return nil
	})
	if err == nil {
		t.config.Audit.Deny(owner, "schedule", name, "reason", fmt.Sprintf("%.500s", cause))
	}
	return err
}
