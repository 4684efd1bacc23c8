package main

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"strings"
	"sync"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/api"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/fleet"
	"github.com/jobd/jobd/server/internal/ledger"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/notify"
	"github.com/jobd/jobd/server/internal/oneshot"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runner"
	"github.com/jobd/jobd/server/internal/schedule"
	"github.com/jobd/jobd/server/internal/secrets"
	"github.com/jobd/jobd/server/internal/store"
)

// services is the server's packages, wired together and running. Nothing but this command holds it.
type services struct {
	// api has all the parts that requests reach.
	api       api.Config
	runner    *runner.Runner
	archiver  *artifacts.Archiver
	schedules *schedule.Timer
	// replaced gets an error if another node takes this one's name.
	replaced chan error

	// stopNewWork stops the fleets and the schedules.
	stopNewWork context.CancelFunc
	// reconfigureFleets has the fleets take up the settings in force.
	reconfigureFleets func()
	stopTasks         context.CancelFunc
	tasks             sync.WaitGroup
}

// startServices adopts the jobs that an earlier jobd has left, and starts those that are queued.
func startServices(d *daemon) (*services, error) {
	s, err := newServices(d)
	if err != nil {
		return nil, err
	}
	parts := s.api
	parts.Collector.RemoveOrphans()
	if err := parts.Membership.Join(parts.Queue.Workload); err != nil {
		s.runner.Close()
		if errors.Is(err, cluster.ErrNameTaken) {
			return nil, errors.Join(err, releaseUnusedName(d.settings))
		}
		return nil, store.Cause(err)
	}

	ctx, stopTasks := context.WithCancel(context.Background())
	s.stopTasks = stopTasks
	s.tasks.Go(func() {
		if err := parts.Membership.Run(ctx); err != nil {
			s.replaced <- err
		}
	})
	pace := queue.StandalonePace
	if d.node != nil {
		pace = queue.ClusterPace
		s.tasks.Go(func() { s.archiver.Run(ctx) })
	}
	s.tasks.Go(func() { parts.Queue.Timer.Run(ctx, pace) })
	s.tasks.Go(func() { parts.Collector.Run(ctx) })
	s.tasks.Go(func() { parts.Courier.Run(ctx) })
	if d.worker != nil {
		s.tasks.Go(func() { s.runner.Run(ctx) })
	}

	managing, stopNewWork := context.WithCancel(ctx)
	s.stopNewWork = stopNewWork
	s.tasks.Go(func() { s.schedules.Run(managing, pace.Jitter) })
	s.reconfigureFleets = func() { parts.Fleets.Reconfigure(managing) }
	s.reconfigure()
	if warning, _ := parts.Queue.Pools.RestoreWarning(); warning != "" { // a failure of the store shows elsewhere
		d.log.Warn(warning)
	}
	return s, nil
}

// newServices wires the packages from the bottom up. It starts nothing.
func newServices(d *daemon) (*services, error) {
	s := &services{replaced: make(chan error, 1)}
	s.api = api.Config{
		Files:   d.files,
		Ledger:  ledger.New(d.store),
		Secrets: secrets.New(d.store, d.settings),
		Courier: notify.New(notify.Config{Store: d.store, Settings: d.settingsInForce, Address: d.portAddress(), Logger: d.log}),
		Policy:  d.policy.Load,
		Trust:   d.trust,
		Audit:   audit.New(d.settings.StateDir, d.log),
		Metrics: metrics.New(),
		Version: version(),
		Logger:  d.log,
	}
	parts := &s.api
	if err := s.wireQueue(d); err != nil {
		return nil, err
	}
	parts.Fleets = fleet.New(fleet.Config{
		Queue:      parts.Queue.Fleets,
		Membership: parts.Membership,
		Settings:   d.settingsInForce,
		Machines:   fleet.Plugins{},
		Logger:     d.log,
	})
	if err := s.wireJobs(d); err != nil {
		return nil, err
	}
	s.wireAdmission(d)
	parts.Oneshots = &oneshot.Runs{
		Admission: parts.Admission,
		Control:   parts.Control,
		Files:     d.files,
		Storage:   parts.Storage,
		Logs:      parts.Logs,
		Collector: parts.Collector,
		Jobs:      parts.Queue.Jobs,
		Stops:     parts.Queue.Stops,
		Policy:    parts.Policy,
		Logger:    d.log,
	}
	parts.MetricsState = func() metrics.State { return metricsState(d, parts) }
	return s, nil
}

// wireAdmission makes the parts that take on jobs, flows and schedules.
func (s *services) wireAdmission(d *daemon) {
	parts := &s.api
	parts.Admission = admission.New(admission.Config{
		Checker: &admission.Checker{
			Policy:  parts.Policy,
			Jobs:    parts.Queue.Jobs,
			Pools:   parts.Queue.Pools,
			Files:   d.files,
			Secrets: parts.Secrets,
		},
		Intake:  parts.Queue.Intake,
		Edits:   parts.Queue.Edits,
		Members: parts.Queue.Members,
		Disks:   parts.Queue.Disks,
		Storage: parts.Storage,
		Logger:  d.log,
	})
	parts.Flows = &admission.Flows{Service: parts.Admission, Intake: parts.Queue.FlowIntake}
	parts.Images = &admission.Images{Policy: parts.Policy, Cache: d.images}
	parts.Schedules, s.schedules = schedule.New(schedule.Config{
		Store:     d.store,
		Admitter:  &admission.Scheduled{Service: parts.Admission, Flows: parts.Flows},
		Jobs:      parts.Queue.Jobs,
		FlowRuns:  parts.Queue.FlowRuns,
		RemoveJob: parts.Collector.Remove,
		Now:       d.store.Now,
		Audit:     parts.Audit,
		Logger:    d.log,
	})
}

// wireQueue makes the membership and the queue.
func (s *services) wireQueue(d *daemon) error {
	parts := &s.api
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return err
	}
	parts.Membership = cluster.NewStandalone(func() *jobv1.Node { return d.policy.Load().Resources() })
	var secret string
	var peerTLS *tls.Config
	if d.node != nil {
		parts.Membership = d.node.newMember(parts.Policy, func() *jobv1.Pressure { return s.runner.OfferedPressure() }, d.log)
		secret = d.node.secret
		peerTLS = d.trust.NodeConfig()
	}
	parts.Queue = queue.New(queue.Config{
		Store:      d.store,
		Membership: parts.Membership,
		Rules:      func() queue.Rules { return queue.RulesOf(d.policy.Load()) },
		Metrics:    parts.Metrics,
		Logger:     d.log,
		BootID:     strings.TrimSpace(string(bootID)),
	})
	parts.Nodes = cluster.NewNodes(d.store, parts.Queue.Workload)
	parts.Peers = cluster.NewPeers(parts.Membership.Name(), parts.Nodes, secret, peerTLS)
	return nil
}

// wireJobs makes the parts of packages artifacts and runner.
func (s *services) wireJobs(d *daemon) (err error) {
	parts := &s.api
	q := parts.Queue
	shared := artifacts.Config{
		Files:  d.files,
		Worker: artifacts.NoWorker{},
		Queue:  q,
		Peers:  parts.Peers,
		Policy: parts.Policy,
		Logger: d.log,
	}
	if d.worker != nil {
		shared.Worker = d.worker
	}
	parts.Storage = artifacts.NewLocalStorage(shared)
	if d.node != nil {
		parts.Storage, err = artifacts.NewSharedStorage(shared, d.node.archive, d.settings.StateDir)
		if err != nil {
			return err
		}
	}
	pins := artifacts.NewPins(shared, d.images)
	parts.Logs = artifacts.NewLogs(shared, parts.Storage)
	parts.Holds = artifacts.NewHolds(shared)
	parts.Collector = artifacts.NewCollector(shared, parts.Storage, parts.Holds, pins)
	parts.Collector.KeepsInputs = func(id string) (bool, error) { return schedule.KeepsInputs(d.store, id) }
	s.archiver = artifacts.NewArchiver(shared, parts.Storage)

	var echo io.Writer
	if d.settings.Echo {
		echo = os.Stdout
	}
	s.runner = runner.New(runner.Config{
		Worker:     runner.LocalWorker(d.worker),
		Images:     d.images,
		Fleets:     parts.Fleets,
		Membership: parts.Membership,
		Jobs:       q.Jobs,
		Claims:     q.Claims,
		Events:     q.Events,
		Disks:      q.Disks,
		Files:      d.files,
		Storage:    parts.Storage,
		Holds:      parts.Holds,
		Archiver:   s.archiver,
		Pins:       pins,
		Secrets:    parts.Secrets,
		Policy:     parts.Policy,
		Defaults:   admission.Defaults,
		Audit:      parts.Audit,
		Metrics:    parts.Metrics,
		Logger:     d.log,
		Echo:       echo,
	})
	parts.Control = &runner.Control{
		Worker: shared.Worker,
		Jobs:   q.Jobs,
		Logs:   parts.Logs,
		Pins:   pins,
		Peers:  parts.Peers,
		Policy: parts.Policy,
	}
	parts.Deliveries = &runner.Deliveries{Control: parts.Control, Uploads: parts.Files.Uploads, Disks: q.Disks}
	parts.Offers = &runner.Offers{Consumers: q.Consumers, Jobs: q.Jobs, Policy: parts.Policy}
	parts.Monitor = &runner.Monitor{
		Runner:  s.runner,
		Worker:  shared.Worker,
		Jobs:    q.Jobs,
		Members: q.Members,
		Logs:    parts.Logs,
		Peers:   parts.Peers,
		Logger:  d.log,
	}
	return nil
}

// reconfigure takes up the policy in force.
func (s *services) reconfigure() {
	store.LogFailure(s.api.Logger, "take up the pools' settings", s.api.Queue.Pools.Reconfigure())
	s.reconfigureFleets()
	s.runner.Reconfigure()
}

// drain starts no more jobs. Those that are queued stay so, for the next start.
func (s *services) drain() {
	s.runner.Drain()
	s.stopNewWork()
}

// close stores the result of each job that has ended, and stops everything.
func (s *services) close() {
	s.drain()
	s.api.Fleets.Wait()
	s.runner.Close()
	s.stopTasks()
	s.tasks.Wait()
	s.api.Peers.Close()
}
