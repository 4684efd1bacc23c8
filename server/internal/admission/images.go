package admission

import (
	"context"
	"errors"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/pool"
	"github.com/jobd/jobd/worker/image"
)

// ErrNoImageCache is the error for asking a node that runs no jobs about an image.
var ErrNoImageCache = errors.New("this node runs no jobs, so it has no images")

// Images tells which image a job would run from, under the same checks as that job.
type Images struct {
	// Policy returns the one in force.
	Policy func() *policy.Policy
	// Cache is nil on a node that only serves the API.
	Cache *image.Store

	turns turns
}

// Resolve gets the image as a launch on this node would, and so may pull it.
func (im *Images) Resolve(ctx context.Context, caller policy.User, asked *jobv1.ResolveImageRequest) (*jobv1.ResolveImageResponse, error) {
	p := im.Policy().ForAdmission()
	request := &jobv1.RunJobRequest{Pool: asked.GetPool(), Runtime: asked.GetRuntime(), Image: asked.GetImage(), Pull: asked.GetPull()}
	if _, err := applyDefaults(p, caller, request); err != nil {
		return nil, err
	}
	if _, err := p.CheckSandbox(caller, job.Spec{Request: request}); err != nil {
		return nil, err
	}
	answer := &jobv1.ResolveImageResponse{Image: request.GetImage()}
	switch {
	case request.GetImage() == "":
		return answer, nil
	case p.Config.Pools[request.GetPool()].Kind().Site != pool.OnNode:
		answer.Problem = "its pool's machines pull it themselves"
		return answer, nil
	case im.Cache == nil:
		return answer, ErrNoImageCache
	}

	done, err := im.turns.take(ctx, caller.GetName())
	if err != nil {
		return nil, err
	}
	defer done()
	answer.Digest, err = im.digestOf(ctx, request, p.TrustsImage(caller, request))
	if err != nil {
		answer.Problem = err.Error()
	}
	return answer, nil
}

func (im *Images) digestOf(ctx context.Context, request *jobv1.RunJobRequest, trusted bool) (string, error) {
	reference, err := image.Parse(request.GetImage())
	if err != nil {
		return "", err
	}
	if !trusted {
		reference = reference.Public()
	}
	var options image.Options
	if request.GetPull() {
		options.AskedSince = time.Now()
	}
	lease, err := im.Cache.Get(ctx, reference, options)
	if err != nil {
		return "", err
	}
	defer lease.Close()
	return lease.Digest, nil
}
