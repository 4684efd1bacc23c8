package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/jobd/jobd/server/provider"
)

const maxProtected = 50 // in one call

// group is the [provider.InstanceGroup] for one Auto Scaling group.
type group struct {
	config
	*client
	log *slog.Logger

	mu         sync.Mutex      // guards the rest, and the desired capacity from its reading to its setting
	terminated map[string]bool // by us, while they are listed: a list can be stale
	failures   failures
}

func (g *group) Init(ctx context.Context, s provider.Settings) (_ provider.Info, err error) {
	err = s.Decode(&g.config)
	if err != nil {
		return provider.Info{}, err
	}
	err = g.check()
	if err != nil {
		return provider.Info{}, fmt.Errorf("fleet.config: %w", err)
	}
	g.client, err = newClient(ctx, g.config)
	if err != nil {
		return provider.Info{}, err
	}
	now, err := g.describe(ctx, g.Group)
	if err != nil {
		return provider.Info{}, err
	}
	if err := now.check(); err != nil {
		return provider.Info{}, fmt.Errorf("the Auto Scaling group %q cannot be used: %w", g.Group, err)
	}
	g.log = s.Logger
	g.terminated = map[string]bool{}
	g.failures = failures{since: now.at, known: map[string]*failure{}}
	g.log.Warn("the aws plugin is experimental, and has not been tried against AWS")
	now.warn(g.log)
	return provider.Info{Name: "aws", MaxSize: now.maxSize()}, nil
}

// refresh describes the group, and forgets what no longer matters.
func (g *group) refresh(ctx context.Context) (*snapshot, error) {
	now, err := g.describe(ctx, g.Group)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(g.terminated, func(id string, _ bool) bool { return now.state(id) == 0 })
	for id := range g.terminated {
		if now.state(id) != provider.Deleting { // the listing is behind
			now.active--
		}
	}
	if now.pending() == 0 {
		g.failures.reset(now.at)
	}
	return now, nil
}

func (s *snapshot) state(id string) provider.State {
	i := slices.IndexFunc(s.Instances, func(i types.Instance) bool { return aws.ToString(i.InstanceId) == id })
	if i >= 0 {
		return stateOf(s.Instances[i])
	}
	return 0
}

func (g *group) Update(ctx context.Context) (list provider.Group, _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, err := g.refresh(ctx)
	if err != nil {
		return list, err
	}
	unprotected := g.protect(ctx, now)
	for _, i := range now.Instances {
		instance := provider.Instance{ID: aws.ToString(i.InstanceId), State: stateOf(i)}
		switch {
		case instance.State == 0:
			continue
		case instance.State != provider.Deleting && g.terminated[instance.ID]:
			instance.State = provider.Deleting
		case instance.State != provider.Running:
			instance.Message = string(i.LifecycleState)
		case unprotected[instance.ID] != nil:
			instance.State = provider.Creating
			instance.Message = unprotected[instance.ID].Error()
		case strings.EqualFold(aws.ToString(i.HealthStatus), "Unhealthy"):
			instance.Message = "AWS finds it unhealthy"
		}
		list.Instances = append(list.Instances, instance)
	}
	failed := g.failedLaunches(ctx, now.pending())
	return provider.Group{Instances: append(list.Instances, failed...), Pending: now.pending() - len(failed)}, nil
}

// protect keeps the running instances from scale-in, and returns the errors of those that it could not.
func (g *group) protect(ctx context.Context, now *snapshot) map[string]error {
	var ids []string
	for _, i := range now.Instances {
		id := aws.ToString(i.InstanceId)
		if stateOf(i) == provider.Running && !aws.ToBool(i.ProtectedFromScaleIn) && !g.terminated[id] {
			ids = append(ids, id)
		}
	}
	failed := map[string]error{}
	for batch := range slices.Chunk(ids, maxProtected) {
		_, err := g.scaling.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
			AutoScalingGroupName: &g.Group,
			InstanceIds:          batch,
			ProtectedFromScaleIn: new(true),
		})
		if err != nil {
			for _, id := range batch {
				failed[id] = g.explain("protecting it from scale-in", err)
			}
		}
	}
	return failed
}

func (g *group) Increase(ctx context.Context, n int) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, err := g.refresh(ctx)
	if err != nil {
		return 0, err
	}
	if now.suspended("Launch") {
		return 0, errors.New("the Auto Scaling group's process Launch is suspended, as AWS does after a day of failures; resume it")
	}
	size := max(now.desired, now.active) // protected instances stay when the capacity is lowered beneath them
	accepted := max(0, min(n, now.maxSize()-size))
	if accepted > 0 {
		if err := g.setDesired(ctx, now, size+accepted); err != nil {
			return 0, err
		}
	}
	if accepted < n {
		return accepted, fmt.Errorf("the Auto Scaling group is at its maximum size of %d", now.maxSize())
	}
	return accepted, nil
}

func (g *group) setDesired(ctx context.Context, now *snapshot, n int) error {
	_, err := g.scaling.SetDesiredCapacity(ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &g.Group,
		DesiredCapacity:      new(int32(n)),
	})
	if err != nil {
		return g.explain("setting the desired capacity", err)
	}
	now.desired = n
	return nil
}

func (g *group) Decrease(ctx context.Context, ids []string) (accepted []string, _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, err := g.refresh(ctx)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, id := range ids {
		remove := g.terminate
		if g.failures.known[id] != nil {
			remove = g.giveUp
		}
		err := remove(ctx, now, id)
		if err == nil {
			accepted = append(accepted, id)
			continue
		}
		errs = append(errs, err)
		if ctx.Err() != nil {
			break
		}
	}
	return accepted, errors.Join(errs...)
}

// terminate ends an instance only if it is in this group, since the API would end an instance of any group.
func (g *group) terminate(ctx context.Context, now *snapshot, id string) error {
	state := now.state(id)
	if state == 0 || state == provider.Deleting || g.terminated[id] {
		return nil
	}
	decrement := now.active <= now.desired // one beyond the capacity is not replaced anyway
	_, err := g.scaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId:                     &id,
		ShouldDecrementDesiredCapacity: &decrement,
	}, onlyIfThrottled)
	if errorCode(err) == "ValidationError" && strings.Contains(err.Error(), "Instance Id not found") {
		decrement = false
	} else if err != nil {
		return g.explain("terminating "+id, err)
	}
	g.terminated[id] = true
	now.active--
	if decrement {
		now.desired--
	}
	return nil
}

func (*group) Shutdown(context.Context) error { return nil }
