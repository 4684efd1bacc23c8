package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/fleet/provisioner"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/queue/queuetest"
	"github.com/jobd/jobd/server/provider"
	"github.com/jobd/jobd/worker"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// cloud is a provider whose instances run as soon as they are asked for, and go as soon as they are deleted.
type cloud struct {
	mu      sync.Mutex
	ids     []string
	created int
	starts  int
	// broken keeps the provider from starting.
	broken error
}

func (c *cloud) Provider(config.Pool) (provider.InstanceGroup, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c, c.broken
}

func (*cloud) Connect(_ context.Context, _ config.Pool, info provider.ConnectInfo, _ string) (provisioner.Contact, error) {
	return provisioner.Contact{Runtime: worker.Process(), Address: info.Address}, nil
}

func (c *cloud) Init(context.Context, provider.Settings) (provider.Info, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.starts++
	return provider.Info{}, nil
}

func (c *cloud) Update(context.Context) (group provider.Group, _ error) {
	for _, id := range c.list() {
		group.Instances = append(group.Instances, provider.Instance{ID: id, State: provider.Running})
	}
	return group, nil
}

func (c *cloud) Increase(_ context.Context, count int) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range count {
		c.created++
		c.ids = append(c.ids, fmt.Sprint("i", c.created))
	}
	return count, nil
}

func (c *cloud) Decrease(_ context.Context, ids []string) ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ids = slices.DeleteFunc(c.ids, func(id string) bool { return slices.Contains(ids, id) })
	return ids, nil
}

func (*cloud) ConnectInfo(_ context.Context, id string) (provider.ConnectInfo, error) {
	return provider.ConnectInfo{Address: id + ".example"}, nil
}

func (*cloud) Shutdown(context.Context) error { return nil }

func (c *cloud) list() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.ids)
}

func (c *cloud) setBroken(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = err
}

func fleetConfig(keys string) string {
	return `users.ann.role = "operator"
[pools.f]
runtime = "ssh"
remote = {trust_first_key = true}
fleet = {plugin = "fake", max_instances = 2, idle_time = "5m"` + keys + `}`
}

// rig is a fleet's manager over a real queue, within a bubble whose clock moves only by [rig.pass].
type rig struct {
	*queuetest.Server
	t      *testing.T
	cloud  *cloud
	fleets *Fleets
	// reconfigure and stop belong to the current manager.
	reconfigure, stop func()
}

func withRig(t *testing.T, keys string, c *cloud, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Server: queuetest.New(t, fleetConfig(keys), nil), t: t, cloud: c}
		r.Join()
		r.start()
		defer func() { r.stop() }()
		test(t, r)
	})
}

func (r *rig) start() {
	r.fleets = New(Config{
		Queue:      r.Queue.Fleets,
		Membership: r.Membership,
		Settings:   func() *config.Config { return r.Policy().Config },
		Machines:   r.cloud,
		Logger:     r.Logger,
	})
	ctx, cancel := context.WithCancel(r.t.Context())
	r.reconfigure = func() { r.fleets.Reconfigure(ctx) }
	r.stop = func() {
		cancel()
		r.fleets.Wait()
	}
	r.reconfigure()
	synctest.Wait()
}

// pass moves the bubble's clock, which takes no real time.
func (r *rig) pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// submit returns a job's id once the fleet has had time for it.
func (r *rig) submit(owner string) string {
	id := r.Submit(job.Spec{Owner: owner, Request: &jobv1.RunJobRequest{Pool: "f"}}).ID
	r.pass(10 * time.Second)
	return id
}

func (r *rig) end(id string) {
	r.End(id, 0, queue.Remains{})
	r.pass(10 * time.Second)
}

func (r *rig) instanceOf(id string) string { return r.Get(id).Status.GetInstance() }

func (r *rig) status() *jobv1.Fleet { return must(r.fleets.List())[0] }

func (r *rig) wantInstances(want ...string) {
	r.t.Helper()
	if got := r.cloud.list(); !slices.Equal(got, want) {
		r.t.Errorf("the instances are %q, want %q; %v", got, want, r.status())
	}
}

func TestAFleetGrowsForJobsAndShrinksAfterThem(t *testing.T) {
	withRig(t, "", &cloud{}, func(t *testing.T, r *rig) {
		r.wantInstances()
		first, second, third := r.submit("admin"), r.submit("admin"), r.submit("admin")
		if status := r.status(); status.GetDemand() != 1 || status.GetBusySlots() != 2 || status.GetReason() != "it is at its max_instances of 2" {
			t.Errorf("got %v", status)
		}
		must(r.fleets.Reach(t.Context(), "f", r.instanceOf(first)))
		r.end(first)
		if r.instanceOf(third) != "i1" || r.instanceOf(second) != "i2" {
			t.Errorf("they are on %s and %s", r.instanceOf(second), r.instanceOf(third))
		}

		r.end(third)
		r.pass(4 * time.Minute)
		r.wantInstances("i1", "i2")
		r.pass(2 * time.Minute)
		r.wantInstances("i2")
		if scalings := r.status().GetScalings(); len(scalings) != 2 || scalings[0].GetChange() != 2 || causeName(scalings[1].GetCause()) != "idle" {
			t.Errorf("got %v", scalings)
		}
	})
}

func TestAnInstanceServesOneUserUnlessItIsShared(t *testing.T) {
	for keys, want := range map[string]string{"": "i2", ", shared = true": "i1"} {
		withRig(t, keys, &cloud{}, func(t *testing.T, r *rig) {
			r.end(r.submit("admin"))
			if got := r.instanceOf(r.submit("ann")); got != want {
				t.Errorf("with %q, it is on %s", keys, got)
			}
		})
	}
}

func TestTheNextManagerKnowsWhatTheLastOneStored(t *testing.T) {
	withRig(t, "", &cloud{}, func(t *testing.T, r *rig) {
		running := r.submit("admin")
		r.stop()
		r.start()
		if got := r.instanceOf(r.submit("admin")); got != "i2" {
			t.Errorf("the next job is on %q, and i1 is busy", got)
		}
		r.end(running)
		if got := r.instanceOf(r.submit("ann")); got != "i3" {
			t.Errorf("another user's job is on %q", got)
		}
	})
}

func TestAnInstanceGoesAfterALostJobOrWhenRetiredButNotUnderAJob(t *testing.T) {
	withRig(t, "", &cloud{}, func(_ *testing.T, r *rig) {
		lost, retired := r.submit("admin"), r.submit("admin")
		must(0, r.Queue.Claims.Report(r.Get(lost), &job.Status{State: job.Failed, Reason: job.Lost}, queue.Remains{}))
		must(0, r.Queue.Fleets.Retire("f", r.instanceOf(retired)))
		r.pass(time.Minute)
		r.wantInstances("i2")
		r.end(retired)
		r.wantInstances()
	})
}

func TestAProviderThatCannotStartIsShownAndTriedAgain(t *testing.T) {
	withRig(t, "", &cloud{broken: errors.New("no credentials")}, func(t *testing.T, r *rig) {
		id := r.submit("admin")
		if status := r.status(); status.GetProblem() != "no credentials" || status.GetDemand() != 1 {
			t.Errorf("got %v", status)
		}
		r.cloud.setBroken(nil)
		r.pass(longestStartPause)
		if r.instanceOf(id) == "" || r.status().GetProblem() != "" {
			t.Errorf("got %v", r.status())
		}
	})
}

func TestOnlyAChangeToTheProviderRestartsIt(t *testing.T) {
	withRig(t, "", &cloud{}, func(t *testing.T, r *rig) {
		for i, keys := range []string{", idle_count = 1", `, idle_count = 1, config = {zone = "b"}`} {
			r.Configure(fleetConfig(keys))
			r.reconfigure()
			r.pass(time.Minute)
			r.wantInstances("i1")
			if r.cloud.starts != i+1 {
				t.Errorf("with %s, it was started %d times", keys, r.cloud.starts)
			}
		}
	})
}

func TestAFleetThatLeavesTheConfigKeepsItsInstancesAndSaysSo(t *testing.T) {
	withRig(t, "", &cloud{}, func(t *testing.T, r *rig) {
		r.end(r.submit("admin"))
		r.Configure("")
		r.pass(10 * time.Minute)
		r.wantInstances("i1")
		if status := r.status(); !strings.HasPrefix(status.GetProblem(), "it has left the config") {
			t.Errorf("got %v", status)
		}
	})
}
