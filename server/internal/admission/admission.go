// Package admission turns a request and a user into a stored job, or into a refusal.
//
// A [Checker] completes and checks the spec, and changes nothing outside it. A [Service] then gives the job its input
// files and stores it. New jobs, retries, restores and edits all go through both, under the owner's entry as it is now.
package admission

import (
	"context"
	"encoding/hex"
	"errors"
	"log/slog"

	"github.com/google/uuid"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
)

// Config sets up a [Service].
type Config struct {
	Checker *Checker
	Intake  *queue.Intake
	Edits   *queue.Edits
	Members *queue.Members
	Disks   *queue.Disks
	Storage *artifacts.Storage
	Logger  *slog.Logger
}

// Service admits jobs. It is safe for concurrent use.
type Service struct {
	config     Config
	arrayTurns turns
}

// New returns a service.
func New(config Config) *Service { return &Service{config: config} }

// Receipt is the answer to a submit.
type Receipt struct {
	queue.Submitted
	// Request has its defaults filled in, unless the job existed.
	Request  *jobv1.RunJobRequest
	Warnings []string
	// Existed is whether an earlier request with the same key made the job.
	Existed bool
}

// Finder returns the job that a submitter means by an id.
type Finder func(id string) (queue.Job, error)

func (find Finder) isRemoved(id string) bool {
	_, err := find(id)
	return errors.Is(err, queue.ErrNotFound)
}

// Submit stores a new job. It takes over the request.
func (s *Service) Submit(ctx context.Context, owner policy.User, request *jobv1.RunJobRequest, find Finder) (Receipt, error) {
	return s.SubmitWithStdin(ctx, owner, request, nil, find)
}

// SubmitWithStdin is Submit for a caller that will write some bytes to the job. With other bytes, a request is no repeat.
func (s *Service) SubmitWithStdin(ctx context.Context, owner policy.User, request *jobv1.RunJobRequest, stdin []byte, find Finder) (Receipt, error) {
	if request.GetArray() != nil {
		done, err := s.takeArrayTurn(ctx, owner.GetName())
		if err != nil {
			return Receipt{}, err
		}
		defer done()
	}
	spec, err := newSpec(request)
	if err != nil {
		return Receipt{}, err
	}
	if len(stdin) > 0 {
		spec.Fingerprint = fingerprint(&jobv1.WriteJobInputRequest{Id: hex.EncodeToString(spec.Fingerprint), Data: stdin})
	}
	if err := claimHere(s.config.Checker.Policy(), owner, request); err != nil {
		return Receipt{}, err
	}
	inputs := s.config.Storage.Inputs
	upload := request.GetUpload()
	receipt, err := s.store(ctx, owner, spec, find, func(id string) error { return inputs.Adopt(ctx, owner.GetName(), upload, id) })
	if err != nil || upload == "" {
		return receipt, err
	}
	if receipt.Existed {
		if err := s.compareInputs(ctx, receipt.Job, request); err != nil {
			return Receipt{}, err
		}
	}
	store.LogFailure(s.config.Logger, "remove an upload", inputs.Discard(ctx, owner.GetName(), upload))
	return receipt, nil
}

// newSpec returns the spec of a request as it came, before any default is filled in.
func newSpec(request *jobv1.RunJobRequest) (job.Spec, error) {
	spec := job.Spec{
		Request:     request,
		Fingerprint: requestFingerprint(request),
		// A job reserves only the limits that it asks for, and not those that it gets by default.
		Reserve: job.NewResources(request.GetLimits().GetCpus(), request.GetLimits().GetMemoryBytes()),
	}
	var err error
	spec.Members, err = takeMembers(request.GetArray())
	return spec, err
}

// takeArrayTurn lets a user store one array or flow at a time. A few bytes can ask for a second of the store's work, and
// many such requests must not hold up everyone else.
func (s *Service) takeArrayTurn(ctx context.Context, user string) (done func(), _ error) {
	return s.arrayTurns.take(ctx, user)
}

// store checks a spec and stores its job. If the job has inputs, giveInputs must put them under its id.
func (s *Service) store(ctx context.Context, owner policy.User, spec job.Spec, find Finder, giveInputs func(id string) error) (Receipt, error) {
	spec.ID = uuid.NewString()
	spec.Owner = owner.GetName()
	receipt := Receipt{Request: spec.Request}

	var err error
	receipt.Warnings, err = s.config.Checker.Complete(owner, &spec, find)
	if err == nil {
		receipt.Submitted, err = s.submit(ctx, owner, spec, giveInputs, nil)
	}
	if err != nil {
		// A repeated request gets its job, even if the same request would be refused now.
		first, repeatErr := s.config.Intake.FindRepeat(spec)
		if repeatErr != nil {
			return Receipt{}, err
		}
		receipt.Job = first
	}
	receipt.Existed = receipt.ID != spec.ID
	crash.Point("stored")
	return receipt, nil
}

// submit puts the inputs in place before the job is stored, so that no job is ever without them.
func (s *Service) submit(
	ctx context.Context, owner policy.User, spec job.Spec, giveInputs func(id string) error, hook queue.SubmitHook,
) (submitted queue.Submitted, err error) {
	if spec.HasInputs() {
		defer func() {
			// After an outage the job may have been stored after all, so its inputs stay for the sweep to judge.
			unused := submitted.ID != spec.ID && !errors.Is(err, store.ErrUnavailable)
			if unused {
				s.removeInputs(ctx, "a job that was not stored", spec.ID)
			}
		}()
		if err := giveInputs(spec.ID); err != nil {
			return queue.Submitted{}, err
		}
		spec.InputBytes, err = s.checkInputs(ctx, owner, spec)
		if err != nil {
			return queue.Submitted{}, err
		}
	}
	crash.Point("checked")
	return s.config.Intake.SubmitWith(spec, hook)
}

func (s *Service) removeInputs(ctx context.Context, whose, id string) {
	err := s.config.Storage.Remove(context.WithoutCancel(ctx), id)
	store.LogFailure(s.config.Logger, "remove the inputs of "+whose, err)
}
