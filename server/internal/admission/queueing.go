package admission

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/pool"
	"github.com/jobd/jobd/server/internal/store"
)

const (
	maxRetries      = 1000
	maxText         = 256 // bytes of a name, a key or a label's value
	maxLabels       = 32
	maxDependencies = 1000
	maxInputs       = 64
	maxRequired     = 8
	maxDelay        = 10 * 365 * 24 * time.Hour

	defaultIdleTimeout = 10 * time.Minute
)

var labelName = regexp.MustCompile(`^[\w./-]{1,64}$`)

// applyQueueing covers the options that say when a job runs, where, and how often.
func applyQueueing(user policy.User, r *jobv1.RunJobRequest, kind pool.Kind) error {
	onLost := jobv1.OnLost_ON_LOST_FAIL
	if kind.HasConsumers() { // a lease that expires is the usual way for a consumer to fail
		onLost = jobv1.OnLost_ON_LOST_RERUN
	}
	r.OnLost = cmp.Or(r.GetOnLost(), onLost)
	r.Stdin = r.GetStdin() || r.GetTerminal() != nil
	if err := cmp.Or(applyPriority(user, r), applyGroup(r), applyIdleTimeout(r)); err != nil {
		return err
	}
	return cmp.Or(checkBounds(r), checkCombinations(r, kind), checkOutputFiles(r), checkWarning(r),
		checkRequired(r.GetRequire()), CheckLabels(r.GetLabels()))
}

// applyIdleTimeout leaves a request with one if, and only if, it is for a live sandbox.
func applyIdleTimeout(r *jobv1.RunJobRequest) error {
	switch {
	case !r.GetSandbox() && r.GetIdleTimeout() != nil:
		return policy.Invalid("only a live sandbox has an idle timeout")
	case r.GetSandbox() && r.GetIdleTimeout() == nil:
		r.IdleTimeout = durationpb.New(defaultIdleTimeout)
	case r.GetSandbox() && r.GetIdleTimeout().AsDuration() <= 0:
		return policy.Invalid("a live sandbox's idle timeout must be above 0")
	}
	return nil
}

func applyGroup(r *jobv1.RunJobRequest) (err error) {
	if r.GetGroup() != "" {
		r.Group, err = job.GroupName(r.GetGroup())
	}
	return err
}

// applyPriority lowers the default priority to the user's highest, if that is negative.
func applyPriority(user policy.User, r *jobv1.RunJobRequest) error {
	highest := user.GetPolicy().MaxPriority
	if highest == nil || r.GetPriority() <= *highest {
		return nil
	}
	if r.GetPriority() != 0 {
		return policy.Denied("the highest priority that you may ask for is %d; an admin raises that with max_priority", *highest)
	}
	r.Priority = *highest
	return nil
}

// checkBounds refuses a request whose queueing options are out of range.
func checkBounds(r *jobv1.RunJobRequest) error {
	delay := r.GetDelay().AsDuration()
	retryDelay := r.GetRetryDelay().AsDuration()
	removeAfter := r.GetRemoveAfter().AsDuration()
	switch {
	case max(len(r.GetName()), len(r.GetKey())) > maxText:
		return policy.Invalid("the name or the key is longer than the limit of %d bytes", maxText)
	case r.GetPriority() < -policy.MaxPriority || r.GetPriority() > policy.MaxPriority:
		return policy.Invalid("the priority must be from -%d to %[1]d", policy.MaxPriority)
	case r.GetRetries() < 0 || r.GetRetries() > maxRetries:
		return policy.Invalid("retries must be from 0 to %d", maxRetries)
	case jobv1.OnLost_name[int32(r.GetOnLost())] == "":
		return policy.Invalid("on_lost is neither fail nor rerun")
	case min(delay, retryDelay, removeAfter) < 0 || max(delay, retryDelay, removeAfter, time.Until(r.GetStartAt().AsTime())) > maxDelay:
		return policy.Invalid("a delay is negative, or ends more than 10 years from now")
	case len(slices.Concat(r.GetAfter(), r.GetAfterAny(), r.GetAfterFailure(), r.GetAfterStart())) > maxDependencies,
		len(r.GetInputFrom()) > maxInputs:
		return policy.Invalid("a job may wait for at most %d others, and read the files of %d; an array counts as one",
			maxDependencies, maxInputs)
	case min(r.GetArray().GetParallel(), r.GetArray().GetMaxFailures()) < 0:
		return policy.Invalid("an array's parallel and max_failures cannot be negative")
	case len(r.GetRequire()) > maxRequired:
		return policy.Invalid("a job may require at most %d labels", maxRequired)
	}
	return nil
}

func checkCombinations(r *jobv1.RunJobRequest, kind pool.Kind) error {
	mayRunTwice := r.GetArray() != nil || r.GetRetries() > 0 || r.GetOnLost() == jobv1.OnLost_ON_LOST_RERUN
	switch {
	case r.GetStdin() && mayRunTwice:
		return policy.Invalid("stdin can be read only once, so it does not go with an array, retries or on-lost rerun; " +
			"send it as an input file")
	case r.GetSingleton() && store.StoredName(r.GetName()) == "":
		return policy.Invalid("a singleton waits for the earlier jobs that have its name, so it needs a name")
	case kind.Site != pool.Outside:
		return nil
	case r.GetStdoutFile() != "" || r.GetStderrFile() != "" || r.GetTimeoutWarning() != nil:
		return policy.Invalid("the pool %s is external, so its jobs can have neither output files nor a warning of their timeout", r.GetPool())
	case r.GetStdin() || len(r.GetInputFrom()) > 0:
		return policy.Invalid("the pool %s is external, so its jobs can have neither stdin nor another job's files", r.GetPool())
	case len(r.GetRequire()) > 0:
		return policy.Invalid("the pool %s is external, so no node runs its jobs; tell its consumers with labels, not require", r.GetPool())
	}
	return nil
}

func checkOutputFiles(r *jobv1.RunJobRequest) error {
	isArray := r.GetArray() != nil
	return cmp.Or(job.CheckPath(r.GetStdoutFile(), isArray), job.CheckPath(r.GetStderrFile(), isArray))
}

func checkWarning(r *jobv1.RunJobRequest) error {
	if r.GetTimeoutWarning() == nil {
		return nil
	}
	_, err := job.ParseSignal(r.GetTimeoutWarning())
	return err
}

func checkRequired(labels map[string]string) error {
	for name, value := range labels {
		if err := config.CheckNodeLabel(name, value); err != nil {
			return policy.Invalid("require: %w", err)
		}
	}
	return nil
}

// CheckLabels returns a [policy.ErrInvalid] for labels that no job can have.
func CheckLabels(labels map[string]string) error {
	if len(labels) > maxLabels {
		return policy.Invalid("there are more labels than the limit of %d", maxLabels)
	}
	for name, value := range labels {
		if !labelName.MatchString(name) || len(value) > maxText {
			return policy.Invalid("the label %.70q needs a name of up to 64 letters, digits and _./-, and a value of up to %d bytes",
				name, maxText)
		}
	}
	return nil
}
