// Package api serves JobService, health, reflection and the plain routes, behind one check of who
// is calling.
package api

import (
	"log/slog"
	"math"
	"net/http"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"

	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
	"github.com/jobd/jobd/server/internal/scheduler"
	"github.com/jobd/jobd/server/internal/store"
)

// maxRequest leaves room for the largest job that the worker accepts, with JSON's escapes.
const maxRequest = 4 << 20

// Config sets up the API.
type Config struct {
	Store     *store.Store
	Scheduler *scheduler.Scheduler
	Defaults  *Defaults
	Version   string
	Logger    *slog.Logger
}

type service struct{ Config }

// New returns the handler for the server's port.
func New(config Config) http.Handler {
	s := &service{config}
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequest),
		// Clients accept gzip by default, and it would cost ten times the CPU of all the rest.
		connect.WithCompressMinBytes(math.MaxInt),
		connect.WithCodec(strictJSON("json")), connect.WithCodec(strictJSON("json; charset=utf-8")),
		connect.WithInterceptors(errorInterceptor{config.Logger}),
	)
	reflector := grpcreflect.NewStaticReflector(jobv1connect.JobServiceName, grpchealth.HealthV1ServiceName)
	mux := http.NewServeMux()
	mux.Handle(jobv1connect.NewJobServiceHandler(s, options))
	mux.Handle(grpchealth.NewHandler(grpchealth.NewStaticChecker(jobv1connect.JobServiceName), options))
	mux.Handle(grpcreflect.NewHandlerV1(reflector, options))
	mux.Handle(grpcreflect.NewHandlerV1Alpha(reflector, options))
	mux.HandleFunc("GET /v1/jobs/{id}/output", s.serveOutput)
	mux.HandleFunc("GET /v1/jobs/{id}/trace", s.serveTrace)
	return s.authorize(mux)
}
