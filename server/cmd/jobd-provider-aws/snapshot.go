package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/jobd/jobd/server/provider"
)

// snapshot is the Auto Scaling group at one moment.
type snapshot struct {
	types.AutoScalingGroup
	at      time.Time // by AWS's clock
	desired int
	active  int // the instances that count towards desired
}

func (s *snapshot) pending() int { return max(0, s.desired-s.active) }
func (s *snapshot) maxSize() int { return int(aws.ToInt32(s.MaxSize)) }

// describe reads on after an empty page, which the API allows.
func (c *client) describe(ctx context.Context, name string) (*snapshot, error) {
	pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(c.scaling, &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, c.explain("describing the group", err)
		}
		if len(page.AutoScalingGroups) == 0 {
			continue
		}
		s := &snapshot{AutoScalingGroup: page.AutoScalingGroups[0]}
		s.at, _ = middleware.GetServerTime(page.ResultMetadata)
		s.desired = int(aws.ToInt32(s.DesiredCapacity))
		for _, i := range s.Instances {
			state := stateOf(i)
			if state == provider.Creating || state == provider.Running {
				s.active++
			}
		}
		return s, nil
	}
	return nil, fmt.Errorf("there is no Auto Scaling group %q; check group, region and the account", name)
}

// stateOf is 0 for an instance that is gone, that waits in a warm pool, or that an operator has taken out.
func stateOf(i types.Instance) provider.State {
	stage, _, _ := strings.Cut(string(i.LifecycleState), ":")
	switch stage {
	case "InService":
		return provider.Running
	case "Terminating":
		return provider.Deleting
	case "Terminated", "Warmed", "Detaching", "Detached", "EnteringStandby", "Standby":
		return 0
	}
	return provider.Creating
}

// check refuses a group whose desired capacity is not a count of instances that can reach 0.
func (s *snapshot) check() error {
	unit := aws.ToString(s.DesiredCapacityType)
	switch {
	case aws.ToInt32(s.MinSize) > 0:
		return errors.New("its minimum size would keep jobd from deleting instances; set that to 0")
	case s.maxSize() == 0:
		return errors.New("its maximum size is 0; raise that")
	case (unit != "" && unit != "units") || s.weighted():
		return errors.New("its capacity is not counted in instances; remove its weights and its capacity type")
	}
	return nil
}

func (s *snapshot) weighted() bool {
	policy := s.MixedInstancesPolicy
	return policy != nil && policy.LaunchTemplate != nil && slices.ContainsFunc(policy.LaunchTemplate.Overrides, func(o types.LaunchTemplateOverrides) bool {
		return o.WeightedCapacity != nil && *o.WeightedCapacity != "1"
	})
}

func (s *snapshot) suspended(process string) bool {
	return slices.ContainsFunc(s.SuspendedProcesses, func(p types.SuspendedProcess) bool { return aws.ToString(p.ProcessName) == process })
}

// warn tells of settings by which the group launches or ends instances of its own accord.
func (s *snapshot) warn(log *slog.Logger) {
	if !s.suspended("AZRebalance") && len(s.AvailabilityZones) > 1 {
		log.Warn("the group may launch instances to balance its zones; suspend its process AZRebalance")
	}
	if aws.ToBool(s.CapacityRebalance) {
		log.Warn("the group may replace Spot Instances that have jobs; turn off its Capacity Rebalancing")
	}
	if aws.ToInt32(s.MaxInstanceLifetime) > 0 {
		log.Warn("the group may replace old instances that have jobs; clear its maximum instance lifetime")
	}
}
