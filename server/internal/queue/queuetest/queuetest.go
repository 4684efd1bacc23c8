// Package queuetest gives the tests of the packages above the queue a real one, on SQLite, with a policy and a
// state directory. It works the same for any account, and within [testing/synctest].
package queuetest

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/known/timestamppb"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/config"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runtimes"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/server/internal/store/storetest"
	"github.com/jobd/jobd/worker"
)

// Server is the lower half of a standalone jobd.
type Server struct {
	t testing.TB

	StateDir   string
	Labels     map[string]string // the node's
	Store      *store.Store
	Files      *files.Store
	Queue      *queue.Queue
	Membership cluster.Membership
	Peers      *cluster.Peers
	Metrics    *metrics.Metrics
	Logger     *slog.Logger

	policy atomic.Pointer[policy.Policy]
	count  int
}

// New returns a server with 4 CPUs, 1 GiB of memory and a config file's text. Call [Server.Join] before any job is submitted.
// adapt, unless it is nil, may replace the standalone membership.
func New(t testing.TB, configText string, adapt func(cluster.Membership) cluster.Membership) *Server {
	t.Helper()
	s := &Server{
		t:        t,
		StateDir: t.TempDir(),
		Store:    storetest.Open(t, ""),
		Metrics:  metrics.New(),
		Logger:   slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	var err error
	s.Files, err = files.Open(s.StateDir)
	s.check(err)
	s.Configure(configText)

	s.Reopen("boot", adapt)
	return s
}

// Reopen gives the server a new membership and queue on the same store, as a restart does.
func (s *Server) Reopen(bootID string, adapt func(cluster.Membership) cluster.Membership) {
	s.Membership = cluster.NewStandalone(func() *jobv1.Node {
		return &jobv1.Node{Cpus: 4, MemoryBytes: 1 << 30, Labels: s.Labels}
	})
	if adapt != nil {
		s.Membership = adapt(s.Membership)
	}
	s.Queue = queue.New(queue.Config{
		Store:      s.Store,
		Membership: s.Membership,
		Rules:      func() queue.Rules { return queue.RulesOf(s.Policy()) },
		Metrics:    s.Metrics,
		Logger:     s.Logger,
		BootID:     bootID,
	})
	s.Queue.Claims.SetListener(deaf{})
	s.Peers = cluster.NewPeers(s.Membership.Name(), cluster.NewNodes(s.Store, s.Queue.Workload), "", nil)
}

// Join has the queue's listener told of the server's jobs, and lets it claim more.
func (s *Server) Join() { s.check(s.Membership.Join(s.Queue.Workload)) }

// Configure puts a config file's text in force, as if that had always been there.
func (s *Server) Configure(text string) {
	s.t.Helper()
	s.Reconfigure(text, time.Time{})
}

// Reconfigure puts a config file's text in force, as if that had changed at some time.
//
// The policy is that of a cluster's node with no worker. It supposes a host that can do everything, and so is the
// same for root as for any other account.
func (s *Server) Reconfigure(text string, changed time.Time) {
	s.t.Helper()
	source := config.Source{Path: filepath.Join(s.StateDir, "jobd.toml")}
	s.check(kong.ApplyDefaults(&source.Flags))
	source.Flags.StateDir = s.StateDir
	source.Flags.Database = "postgres://unused"
	source.Flags.NodeName = "test"
	s.check(os.WriteFile(source.Path, []byte(text), 0o600))
	settings, err := source.Load()
	s.check(err)
	p, err := policy.New(settings, nil, runtimes.New(settings, s.Logger), s.Store)
	s.check(err)
	p.ChangedAt = changed
	s.policy.Store(p)
}

// Policy returns the one in force.
func (s *Server) Policy() *policy.Policy { return s.policy.Load() }

// User returns a user of the config's, or the built-in admin.
func (s *Server) User(name string) policy.User {
	s.t.Helper()
	user, err := s.Policy().Find(name)
	s.check(err)
	return user
}

// Request parses a request in protobuf's text format.
func Request(t testing.TB, text string) *jobv1.RunJobRequest {
	t.Helper()
	request := &jobv1.RunJobRequest{}
	if err := prototext.Unmarshal([]byte(text), request); err != nil {
		t.Fatal(err)
	}
	return request
}

// Submit stores a job with no admission. By default it is the admin's, and runs true in the default pool.
func (s *Server) Submit(spec job.Spec) queue.Job {
	s.t.Helper()
	s.count++
	spec.ID = fmt.Sprintf("%08d-job", s.count)
	spec.Owner = cmp.Or(spec.Owner, pki.Admin)
	spec.Request = cmp.Or(spec.Request, &jobv1.RunJobRequest{})
	spec.Request.Program = cmp.Or(spec.Request.GetProgram(), "true")
	spec.Request.Pool = cmp.Or(spec.Request.GetPool(), config.DefaultPool)
	spec.Request.Network = cmp.Or(spec.Request.GetNetwork(), jobv1.Network_NETWORK_NONE)
	submitted, err := s.Queue.Intake.Submit(spec)
	s.check(err)
	return submitted.Job
}

// Get returns a job as it is now.
func (s *Server) Get(id string) queue.Job {
	s.t.Helper()
	j, err := s.Queue.Jobs.Get(id)
	s.check(err)
	return j
}

// End reports that a claimed job has run, and has exited with a code.
func (s *Server) End(id string, code int32, remains queue.Remains) {
	s.t.Helper()
	status := &job.Status{
		State:       job.Stopped,
		Reason:      job.Exited,
		ExitCode:    &code,
		Succeeded:   code == 0,
		OutputBytes: remains.Output,
		StartedAt:   timestamppb.Now(),
		EndedAt:     timestamppb.Now(),
	}
	s.check(s.Queue.Claims.Report(s.Get(id), status, remains))
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Named returns an adapter that gives the standalone server a node's name, so that its attempts are stored as a node's.
func Named(name string) func(cluster.Membership) cluster.Membership {
	return func(standalone cluster.Membership) cluster.Membership { return named{standalone, name} }
}

type named struct {
	cluster.Membership
	name string
}

func (n named) Name() string { return n.name }

func (n named) Hosts(s *store.Session, query cluster.HostQuery) ([]cluster.Host, bool) {
	hosts, all := n.Membership.Hosts(s, query)
	hosts[0].Name = n.name
	return hosts, all
}

// deaf is the listener of a test that has no runner.
type deaf struct{}

func (deaf) Claimed(queue.Job) {}

func (deaf) Assigned([]queue.Job) {}

func (deaf) PauseAsked(string, bool)            {}
func (deaf) StopAsked(worker.ID, time.Duration) {}

func (deaf) Pressure() *jobv1.Pressure { return nil }

func (deaf) MemoryAwaited() {}
