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
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runner"
)

const (
	defaultLease = time.Minute
	longestLease = 24 * time.Hour
)

// consumerHandler serves the routes by which outside programs take and finish the jobs of external pools.
type consumerHandler struct {
	find      finder
	offers    *runner.Offers
	consumers *queue.Consumers
	jobs      *queue.Jobs
	inputs    artifacts.Inputs
	policy    func() *policy.Policy
}

func leaseParameter(into *time.Duration) parameter {
	return func(text string) error {
		length, err := parseDuration(text)
		if err != nil || length <= 0 || length > longestLease {
			return errors.New("a time such as 90s or 5m, of at most 24h")
		}
		*into = length
		return nil
	}
}

// peek shows the next job without taking it.
func (h *consumerHandler) peek(w *response, r *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	var pool string
	if err := parseQuery(r, map[string]parameter{"pool": textParameter(&pool)}); err != nil {
		return err
	}
	j, err := h.next(r.Context(), pool, 0)
	if j == nil {
		return w.endEmpty(err)
	}
	return h.sendJob(w, r, *j)
}

// takeLease leases an external pool's next job to the caller.
func (h *consumerHandler) takeLease(w *response, r *http.Request) error {
	w.Header().Set("Cache-Control", "no-store")
	var pool string
	length := defaultLease
	if err := parseQuery(r, map[string]parameter{
		"pool":     textParameter(&pool),
		"duration": leaseParameter(&length),
	}); err != nil {
		return err
	}
	j, err := h.next(r.Context(), pool, length)
	if j == nil {
		return w.endEmpty(err)
	}
	callerOf(r.Context()).audit("lease", "job", j.ID, "lease", j.Attempt())
	return h.sendJob(w, r, *j)
}

func (h *consumerHandler) next(ctx context.Context, name string, lease time.Duration) (*queue.Job, error) {
	pool, err := h.choosePool(ctx, name)
	if err != nil {
		return nil, err
	}
	return h.offers.Next(pool, lease)
}

// choosePool returns the pool that the caller names, or else the only one that they consume.
func (h *consumerHandler) choosePool(ctx context.Context, name string) (string, error) {
	pools := h.policy().Config.Pools
	theirs := slices.DeleteFunc(slices.Sorted(maps.Keys(pools)), func(pool string) bool { return !h.find.consumes(ctx, pool) })
	switch {
	case slices.Contains(theirs, name):
		return name, nil
	case name == "" && len(theirs) == 1:
		return theirs[0], nil
	case name == "" && len(theirs) > 1:
		return "", invalid("say which pool, with ?pool=: one of %s", strings.Join(theirs, ", "))
	case name == "":
		return "", errorf(connect.CodeFailedPrecondition, `there is no pool for you to consume; that takes one with runtime = "external"`)
	case pools[name].Kind().HasConsumers():
		return "", errorf(connect.CodePermissionDenied, "you may not consume the pool %s; an admin allows it with consume", name)
	}
	return "", errorf(connect.CodeNotFound, "there is no external pool %.70q", name)
}

// extendLease gives a consumer more time for the job that it has.
func (h *consumerHandler) extendLease(w *response, r *http.Request) error {
	var lease int32
	length := defaultLease
	if err := parseQuery(r, map[string]parameter{
		"lease":    numberParameter(&lease),
		"duration": leaseParameter(&length),
	}); err != nil {
		return err
	}
	if lease == 0 {
		return invalid("say which lease, with ?lease= and the number that came with the job")
	}
	j, err := h.find.consumed(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	j, err = h.consumers.Extend(j, lease, length)
	if err != nil {
		return err
	}
	return h.sendJob(w, r, j)
}

// complete stores the exit code that a consumer reports for its job.
func (h *consumerHandler) complete(w *response, r *http.Request) error {
	lease, code, err := parseCompletion(r)
	if err != nil {
		return err
	}
	j, err := h.find.consumed(r.Context(), r.PathValue("id"))
	if err != nil {
		return err
	}
	if err := h.consumers.Complete(j, lease, code); err != nil {
		return err
	}
	callerOf(r.Context()).audit("complete", "job", j.ID, "exit_code", code)
	j, err = h.jobs.Reload(j)
	if err != nil {
		return err
	}
	return h.sendJob(w, r, j)
}

func parseCompletion(r *http.Request) (lease, code int32, _ error) {
	err := parseQuery(r, map[string]parameter{"lease": numberParameter(&lease), "exit_code": numberParameter(&code)})
	query := r.URL.Query()
	switch {
	case err != nil:
		return 0, 0, err
	case code < 0 || code > 255:
		return 0, 0, invalid("an exit code is from 0 to 255")
	case r.ContentLength != 0 || slices.Contains(query["exit_code"], "") || slices.Contains(query["lease"], ""):
		return 0, 0, invalid("this call takes no body and no empty parameter, lest a failure pass for a success; " +
			"give exit_code and lease in the URL")
	}
	return lease, code, nil
}

// sendJob answers with all that a consumer needs of a job.
func (h *consumerHandler) sendJob(w *response, r *http.Request, j queue.Job) error {
	details, err := h.jobs.Details(j)
	if err != nil {
		return err
	}
	answer := &jobv1.Submission{Id: j.ID, Job: details.Proto()}
	if end, held := j.ConsumerLease(); held {
		answer.Lease = j.Attempt()
		answer.LeaseExpiresAt = timestamppb.New(end)
	}
	if details.Spec.HasInputs() {
		answer.Inputs, err = h.listInputs(r, j)
		if err != nil {
			return err
		}
	}
	return w.sendJSON(http.StatusOK, answer)
}

// listInputs returns a job's input files, each with the URL from which a consumer fetches it.
func (h *consumerHandler) listInputs(r *http.Request, j queue.Job) ([]*jobv1.SubmissionFile, error) {
	var entries []files.Entry
	err := h.inputs.Read(r.Context(), j.Root, func(dir string) (err error) {
		entries, err = files.Entries(dir)
		return err
	})
	var listed []*jobv1.SubmissionFile
	for _, entry := range entries {
		address := url.URL{Scheme: "https", Host: r.Host, Path: "/v1/jobs/" + j.ID + "/inputs/" + entry.Path}
		listed = append(listed, &jobv1.SubmissionFile{
			Path: strings.ToValidUTF8(entry.Path, "\uFFFD"),
			Size: entry.Size,
			Url:  address.String(),
		})
	}
	return listed, err
}
