package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/jobd/jobd/server/provider"
)

// maxActivityPages bounds the search for failures, whose newest come first.
const maxActivityPages = 5

// failures are the launches that came to nothing. AWS lists no instance for those, and tries again for as long as
// the capacity is desired. So each stands in as a failed instance, whose deletion lowers the capacity.
type failures struct {
	since time.Time           // when nothing was last pending, by AWS's clock
	known map[string]*failure // by the id that jobd is given
}

// failure is one launch that failed. It is settled once it no longer stands for any of the desired capacity.
type failure struct {
	at      time.Time
	message string
	settled bool
}

// reset marks every failure as settled. It keeps those that a search could find again, as AWS tells the time in whole seconds.
func (f *failures) reset(now time.Time) {
	f.since = now
	maps.DeleteFunc(f.known, func(_ string, old *failure) bool {
		old.settled = true
		return old.at.Before(now)
	})
}

// failedLaunches returns the failures as instances, oldest first, and no more of them than are pending.
func (g *group) failedLaunches(ctx context.Context, pending int) (failed []provider.Instance) {
	if pending == 0 {
		return nil
	}
	if err := g.findFailures(ctx); err != nil {
		g.log.Warn("launches that fail will go unnoticed", "error", err)
	}
	known := g.failures.known
	oldestFirst := func(a, b string) int { return cmp.Or(known[a].at.Compare(known[b].at), cmp.Compare(a, b)) }
	for _, id := range slices.SortedFunc(maps.Keys(known), oldestFirst) {
		f := known[id]
		if len(failed) == pending {
			f.settled = true // it was another try at the same capacity
		} else if !f.settled {
			failed = append(failed, provider.Instance{ID: id, State: provider.Failed, Message: f.message})
		}
	}
	return failed
}

// findFailures adds the launches that have failed since nothing was last pending to g.failures.
func (g *group) findFailures(ctx context.Context) error {
	pages := autoscaling.NewDescribeScalingActivitiesPaginator(g.scaling, &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &g.Group})
	for n := 0; n < maxActivityPages && pages.HasMorePages(); n++ {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return g.explain("describing the scaling activities", err)
		}
		for _, a := range page.Activities {
			id := "launch-" + aws.ToString(a.ActivityId)
			at := aws.ToTime(a.StartTime)
			failed := a.StatusCode == types.ScalingActivityStatusCodeFailed || a.StatusCode == types.ScalingActivityStatusCodeCancelled
			switch {
			case !failed && a.StatusCode != types.ScalingActivityStatusCodeSuccessful: // those in progress come first, however old
			case at.Before(g.failures.since):
				return nil
			case failed && strings.HasPrefix(aws.ToString(a.Description), "Launching") && g.failures.known[id] == nil:
				g.failures.known[id] = &failure{at: at, message: aws.ToString(a.StatusMessage)}
			}
		}
	}
	return nil
}

// giveUp takes back the capacity of a failed launch, unless that has been met since.
func (g *group) giveUp(ctx context.Context, now *snapshot, id string) error {
	f := g.failures.known[id]
	if !f.settled && now.pending() > 0 {
		if err := g.setDesired(ctx, now, now.desired-1); err != nil {
			return err
		}
	}
	f.settled = true
	return nil
}
