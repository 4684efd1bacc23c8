package flow

import (
	"context"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

const changedImage = "its image has changed"

// imageQuestion is what decides the image of a step.
type imageQuestion struct {
	pool, runtime, image string
	pull                 bool
}

// checkImage compares the image that a step would run from with those that its jobs did. If that cannot be told,
// it says why.
func (p *planner) checkImage(ctx context.Context, s *Step, past *jobv1.FlowRunStep) (changed bool, unknown string) {
	r := s.request
	if r.GetHere() != nil || r.GetRootfs() != "" || strings.Contains(r.GetImage(), "@") { // it has none, or names its digest
		return false, ""
	}
	now := p.resolve(ctx, imageQuestion{pool: r.GetPool(), runtime: r.GetRuntime(), image: r.GetImage(), pull: r.GetPull()})
	if now.GetProblem() != "" {
		return false, "it is not known whether its image has changed: " + now.GetProblem()
	}
	return strings.Join(past.GetImageDigests(), ",") != now.GetDigest(), ""
}

func (p *planner) resolve(ctx context.Context, q imageQuestion) *jobv1.ResolveImageResponse {
	if p.images[q] != nil {
		return p.images[q]
	}
	answer, err := p.server.ResolveImage(ctx, &jobv1.ResolveImageRequest{Pool: q.pool, Runtime: q.runtime, Image: q.image, Pull: q.pull})
	if err != nil { // if the step must then run, the submit is refused with the cause
		answer = &jobv1.ResolveImageResponse{Problem: err.Error()}
	}
	p.images[q] = answer
	return answer
}
