package api

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
)

// These routes are for the outside consumers of external pools.

const (
	defaultLease = time.Minute
	longestLease = 24 * time.Hour
)

func leaseLength(into *time.Duration) parameter {
	return func(text string) (err error) {
		if *into, err = parseDuration(text); err != nil || *into <= 0 || *into > longestLease {
			return errors.New("a time such as 90s or 5m, of at most 24h")
		}
		return nil
	}
}

func (s *service) consumes(ctx context.Context, pool string) bool {
	return s.Policy().Config.Pools[pool].External() && callerOf(ctx).Consumes(pool)
}

// choosePool returns the one that the caller names, or else the only one that they consume.
func (s *service) choosePool(ctx context.Context, name string) (string, error) {
	pools := s.Policy().Config.Pools
	theirs := slices.DeleteFunc(slices.Sorted(maps.Keys(pools)), func(pool string) bool { return !s.consumes(ctx, pool) })
	switch {
	case slices.Contains(theirs, name):
		return name, nil
	case name == "" && len(theirs) == 1:
		return theirs[0], nil
	case name == "" && len(theirs) > 1:
		return "", invalid("say which pool, with ?pool=: one of %s", strings.Join(theirs, ", "))
	case name == "":
		return "", errorf(connect.CodeFailedPrecondition, `there is no pool for you to consume; that takes one with runtime = "external"`)
	case pools[name].External():
		return "", errorf(connect.CodePermissionDenied, "you may not consume the pool %s; an admin allows it with consume", name)
	default:
		return "", errorf(connect.CodeNotFound, "there is no external pool %.70q", name)
	}
}

// findConsumed returns a job of a pool that the caller consumes, whoever owns it.
func (s *service) findConsumed(ctx context.Context, id string) (queue.Job, error) {
	job, err := s.lookUp(id, "")
	if err != nil || s.consumes(ctx, job.GetRequest().GetPool()) {
		return job, err
	} else if _, err := s.find(ctx, id); err != nil {
		return queue.Job{}, err
	}
	return queue.Job{}, errorf(connect.CodePermissionDenied, "job %s is not in an external pool that you consume", job.GetId())
}

// findInputs is find for a job's inputs, which its consumers may read too.
func (s *service) findInputs(ctx context.Context, id string) (queue.Job, error) {
	if job, err := s.lookUp(id, ""); err == nil && s.consumes(ctx, job.GetRequest().GetPool()) {
		return job, nil
	}
	return s.find(ctx, id)
}

func (s *service) peek(r *http.Request) (*queue.Job, error) {
	var pool string
	if err := parseQuery(r, map[string]parameter{"pool": word(&pool)}); err != nil {
		return nil, err
	}
	return s.offer(r.Context(), pool, 0)
}

func (s *service) takeLease(r *http.Request) (*queue.Job, error) {
	pool, length := "", defaultLease
	if err := parseQuery(r, map[string]parameter{"pool": word(&pool), "duration": leaseLength(&length)}); err != nil {
		return nil, err
	}
	job, err := s.offer(r.Context(), pool, length)
	if job != nil {
		s.audit(r.Context(), "lease", "job", job.GetId(), "lease", job.Attempt())
	}
	return job, err
}

// offer passes over, and ends, the jobs that would not be launched here either.
func (s *service) offer(ctx context.Context, name string, lease time.Duration) (*queue.Job, error) {
	pool, err := s.choosePool(ctx, name)
	for err == nil {
		var job *queue.Job
		if job, err = s.Scheduler.Queue.Offer(pool, lease); job == nil || err != nil {
			break
		}
		owner, refusal := s.Policy().Find(job.GetOwner(), true)
		if refusal == nil {
			refusal = owner.Require(policy.Start)
		}
		switch err = s.Scheduler.Queue.Detail(job); {
		case err != nil:
		case job.Damage != nil:
			err = s.Scheduler.Queue.Refuse(*job, jobv1.StartFailure_START_FAILURE_UNSPECIFIED, job.GetStatus().GetMessage())
		case errors.Is(refusal, policy.ErrDenied) && s.Policy().Unsettled(job.GetCreatedAt().AsTime()):
			err = s.Scheduler.Queue.Withhold(*job, policy.DescribeUnsettled(refusal.Error()), policy.UnsettledDelay)
		case errors.Is(refusal, policy.ErrDenied):
			err = s.Scheduler.Queue.Refuse(*job, jobv1.StartFailure_START_FAILURE_NOT_ALLOWED, refusal.Error())
		default:
			return job, refusal
		}
	}
	return nil, err
}

func (s *service) extendLease(r *http.Request) (*queue.Job, error) {
	lease, length := int32(0), defaultLease
	if err := parseQuery(r, map[string]parameter{"lease": number(&lease), "duration": leaseLength(&length)}); err != nil {
		return nil, err
	} else if lease == 0 {
		return nil, invalid("say which lease, with ?lease= and the number that came with the job")
	}
	job, err := s.findConsumed(r.Context(), r.PathValue("id"))
	if err == nil {
		job, err = s.Scheduler.Queue.Extend(job, lease, length)
	}
	return &job, err
}

func (s *service) complete(r *http.Request) (*queue.Job, error) {
	var lease, code int32
	if err := parseQuery(r, map[string]parameter{"lease": number(&lease), "exit_code": number(&code)}); err != nil {
		return nil, err
	} else if code < 0 || code > 255 {
		return nil, invalid("an exit code is from 0 to 255")
	} else if r.ContentLength != 0 || slices.Contains(r.URL.Query()["exit_code"], "") || slices.Contains(r.URL.Query()["lease"], "") {
		return nil, invalid("this call takes no body and no empty parameter, lest a failure pass for a success; give exit_code and lease in the URL")
	}
	job, err := s.findConsumed(r.Context(), r.PathValue("id"))
	if err != nil {
		return nil, err
	} else if err := s.Scheduler.Queue.Complete(job, lease, code); err != nil {
		return nil, err
	}
	s.audit(r.Context(), "complete", "job", job.GetId(), "exit_code", code)
	job, err = s.Scheduler.Queue.Reload(job)
	return &job, err
}

// consumerRoute answers with the job that call returns, or with 204 if there is none.
func (s *service) consumerRoute(call func(*http.Request) (*queue.Job, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		job, err := call(r)
		if job != nil && err == nil {
			err = s.Scheduler.Queue.Detail(job)
		}
		if job == nil || err != nil {
			w.Header().Set("Cache-Control", "no-store")
			s.endEmpty(w, r, err)
			return
		}
		answer := &jobv1.Submission{Id: job.GetId(), Job: job.Job, LeaseExpiresAt: job.LeaseEnd()}
		if answer.LeaseExpiresAt != nil {
			answer.Lease = job.Attempt()
		}
		var inputs []files.Entry
		if job.GetRequest().GetUpload() != "" {
			err = s.Scheduler.Depot.Inputs(r.Context(), *job, func(dir string) (err error) {
				inputs, err = files.Entries(dir)
				return err
			})
		}
		for _, input := range inputs {
			address := url.URL{Scheme: "https", Host: r.Host, Path: "/v1/jobs/" + job.GetId() + "/inputs/" + input.Path}
			answer.Inputs = append(answer.Inputs, &jobv1.SubmissionFile{Path: strings.ToValidUTF8(input.Path, "\uFFFD"), Size: input.Size, Url: address.String()})
		}
		s.endJSON(w, r, http.StatusOK, answer, err)
	}
}
