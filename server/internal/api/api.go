// Package api serves the RPCs, health, reflection and the plain routes, behind one check of who is calling.
//
// A request passes through authentication, the limit on connections, the check of its origin, and its [rule].
// Its handler then decodes it, finds the job that the caller may reach, calls the package that does the work, and
// encodes the answer. Handlers return domain errors, which get their RPC codes in one place, [forClient].
package api

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/jobd/jobd/server/internal/admission"
	"github.com/jobd/jobd/server/internal/artifacts"
	"github.com/jobd/jobd/server/internal/audit"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/files"
	"github.com/jobd/jobd/server/internal/fleet"
	"github.com/jobd/jobd/server/internal/ledger"
	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/notify"
	"github.com/jobd/jobd/server/internal/oneshot"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/queue"
	"github.com/jobd/jobd/server/internal/runner"
	"github.com/jobd/jobd/server/internal/schedule"
	"github.com/jobd/jobd/server/internal/secrets"
)

// maxRequest leaves room for the items of the largest array, at the length of usual paths.
const maxRequest = 16 << 20

// Config is all that the handlers call. Each handler takes only its own part.
type Config struct {
	Admission *admission.Service
	Flows     *admission.Flows
	Images    *admission.Images
	Schedules *schedule.Schedules
	Oneshots  *oneshot.Runs
	Control   *runner.Control
	Monitor   *runner.Monitor
	Offers    *runner.Offers
	Secrets   *secrets.Vault
	Courier   *notify.Courier

	Files      *files.Store
	Deliveries *runner.Deliveries
	Storage    *artifacts.Storage
	Logs       *artifacts.Logs
	Holds      *artifacts.Holds
	Collector  *artifacts.Collector

	Fleets     *fleet.Fleets
	Queue      *queue.Queue
	Ledger     *ledger.Ledger
	Membership cluster.Membership
	Nodes      *cluster.Nodes
	Peers      *cluster.Peers

	// Policy returns the one in force.
	Policy  func() *policy.Policy
	Trust   *pki.Trust
	Audit   audit.Log
	Metrics *metrics.Metrics
	// MetricsState returns what of the metrics is not counted as it happens.
	MetricsState func() metrics.State
	Version      string
	Logger       *slog.Logger
}

// NewServer returns the server for the port, and for a [LocalListener]. Its requests end with ctx.
func NewServer(ctx context.Context, config Config) *http.Server {
	open := newCalls(config.Trust, config.Policy)
	go open.keepRechecking(ctx)
	connections := newConnections(config.Policy, config.Logger)
	auth := &authenticator{
		trust:  config.Trust,
		peers:  config.Peers,
		policy: config.Policy,
		audit:  config.Audit,
		log:    config.Logger,
	}

	handler := newHandlers(config, open).router(open, config.Metrics)
	handler = checkOrigin(config.Policy, handler)
	handler = connections.limit(handler)
	handler = auth.authenticate(handler)
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true) // for the socket; the port has only TLS
	return &http.Server{
		Protocols:   protocols,
		Handler:     handler,
		TLSConfig:   config.Trust.ServerConfig(),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: connections.add,
		ConnState:   connections.change,
		ErrorLog:    slog.NewLogLogger(config.Logger.Handler(), slog.LevelWarn),

		MaxHeaderBytes:    64 << 10,
		ReadHeaderTimeout: 10 * time.Second, // which also bounds the handshake
		ReadTimeout:       time.Minute,
		IdleTimeout:       5 * time.Minute,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 250,         // clients then open another connection
			SendPingTimeout:      time.Minute, // so that a client that has vanished gives back its streams
		},
	}
}
