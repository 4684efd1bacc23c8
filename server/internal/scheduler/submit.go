package scheduler

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/crash"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// ErrNeverFits is the error for a job that asks for more than there is.
var ErrNeverFits = errors.New("the job could never start")

// launchWait bounds how long a submit waits to tell whether its job could start.
// pickUpWait bounds the part of that before another node has taken it.
const (
	launchWait = 10 * time.Second
	pickUpWait = time.Second
)

// Receipt is the answer to a submit.
type Receipt struct {
	queue.Job
	// Request is the whole one, with its defaults, unless the job existed.
	Request  *jobv1.RunJobRequest
	Warnings []string
	// Existed is whether an earlier request with the same key made the job.
	Existed bool
}

// Finder returns the job that a submitter means by an id.
type Finder func(id string) (queue.Job, error)

// Submit stores a job, and takes over its request.
func (s *Scheduler) Submit(ctx context.Context, owner policy.User, request *jobv1.RunJobRequest, find Finder) (Receipt, error) {
	if request.GetArray() != nil {
		done, err := s.takeTurn(ctx, owner.GetName())
		if err != nil {
			return Receipt{}, err
		}
		defer done()
	}
	upload := request.GetUpload()
	if upload != "" {
		request.Upload = "yes" // a client that starts over sends its files under a new name
	}
	order := queue.Order{Request: request, Fingerprint: fingerprint(request)}
	order.Reserve, request.Upload = queue.NewAmount(request.GetLimits().GetCpus(), request.GetLimits().GetMemoryBytes()), upload
	var err error
	if order.Members, err = takeMembers(request.GetArray()); err != nil {
		return Receipt{}, err
	}
	receipt, err := s.place(owner, order, find, func(id string) error { return s.Depot.Adopt(ctx, owner.GetName(), upload, id) })
	if err != nil || upload == "" {
		return receipt, err
	}
	if receipt.Existed {
		if err := s.compareInputs(ctx, receipt.Job, request); err != nil {
			return Receipt{}, err
		}
	}
	s.complain("remove an upload", s.Depot.Discard(ctx, owner.GetName(), upload))
	return receipt, nil
}

// compareInputs refuses a request that has a job's key, if its upload has other files than that job got.
func (s *Scheduler) compareInputs(ctx context.Context, first queue.Job, request *jobv1.RunJobRequest) error {
	scratch := queue.Job{Root: uuid.NewString()}
	defer func() { s.complain("remove the inputs of a repeated request", s.Depot.Remove(s.closed, scratch.Root)) }()
	err := s.Depot.Adopt(ctx, first.GetOwner(), request.GetUpload(), scratch.Root)
	if errors.Is(err, files.ErrNoUpload) { // the first request used it up, so this is that request again
		return nil
	}
	if err != nil {
		return err
	}
	sent, err := s.digestInputs(ctx, scratch)
	if err != nil {
		return err
	}
	stored, err := s.digestInputs(ctx, first)
	if err != nil {
		return err
	}
	if sent != stored {
		return fmt.Errorf("%w: %q belongs to job %s, whose input files were different", queue.ErrKeyTaken, request.GetKey(), first.GetId())
	}
	return nil
}

func (s *Scheduler) digestInputs(ctx context.Context, job queue.Job) (digest files.Digest, _ error) {
	err := s.Depot.Inputs(ctx, job, func(dir string) (err error) {
		digest, err = files.DigestTree(ctx, dir)
		return err
	})
	return digest, err
}

func fingerprint(request proto.Message) []byte {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(request) // it was decoded, so it encodes
	sum := sha256.Sum256(data)
	return sum[:16]
}

// place checks an order and stores it. takeInputs gives the job with an id its input files.
func (s *Scheduler) place(owner policy.User, order queue.Order, find Finder, takeInputs func(id string) error) (receipt Receipt, err error) {
	order.ID, order.Owner = uuid.NewString(), owner.GetName()
	receipt.Request = order.Request
	hasInputs := order.Request.GetUpload() != ""
	receipt.Warnings, err = s.admit(owner, &order, find)
	if err == nil && hasInputs {
		err = takeInputs(order.ID)
	}
	if err == nil {
		crash.Point("checked")
		receipt.Job, err = s.Queue.Submit(order)
	}
	// After an outage the job may have been stored after all, so its inputs stay for the sweep to judge.
	inputsUnused := hasInputs && receipt.GetId() != order.ID && !errors.Is(err, store.ErrUnavailable)
	if inputsUnused {
		s.complain("remove the inputs of a job that was not stored", s.Depot.Remove(s.closed, order.ID))
	}
	if err != nil { // what has changed since the first time must not hide that it was stored
		first, none := s.Queue.Repeated(order)
		if none != nil {
			return Receipt{}, err
		}
		receipt.Job = first
	}
	receipt.Existed = receipt.GetId() != order.ID
	crash.Point("stored")
	return receipt, nil
}

// AwaitLaunch returns a job that has just been stored once it has started or failed to, or is waiting for its image.
// It returns at once if the job's turn has not come. It never fails, since the submitter must get the id whatever happens.
func (s *Scheduler) AwaitLaunch(ctx context.Context, receipt Receipt) queue.Job {
	job, request := receipt.Job, receipt.Request
	if job.Expected {
		job = s.awaitUpTo(ctx, pickUpWait, job, func(job queue.Job) bool { return job.State() != worker.Queued })
	}
	job = s.awaitUpTo(ctx, launchWait, job, func(job queue.Job) bool {
		mayPullUnseen := request.GetImage() != "" && (s.Elsewhere(job) || request.GetRuntime() == config.Docker)
		return job.State() != worker.Created || s.Pull(job) != nil || mayPullUnseen
	})
	job.Status.Pull = s.Pull(job)
	return job
}

// awaitUpTo is Await, but returns the job as it was if that fails or takes too long.
func (s *Scheduler) awaitUpTo(ctx context.Context, patience time.Duration, job queue.Job, ready func(queue.Job) bool) queue.Job {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if later, err := s.Await(ctx, job, ready); err == nil {
		return later
	}
	return job
}

func (s *Scheduler) admit(owner policy.User, order *queue.Order, find Finder) ([]string, error) {
	warnings, err := s.config.Policy().ForAdmission().Admit(owner, order.Request)
	if err != nil {
		return nil, err
	}
	if err := resolveDependencies(order, find, s.Queue.Retries()); err != nil {
		return nil, err
	}
	if err := s.check(owner, order); err != nil {
		return nil, err
	}
	if err := s.keepCheckpoint(order); err != nil {
		return nil, err
	}
	return warnings, s.fit(owner, order)
}
