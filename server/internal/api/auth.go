package api

import (
	"context"
	"net/http"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/certs"
)

type callerKey struct{}

func callerOf(ctx context.Context) string { return ctx.Value(callerKey{}).(string) }

// authorize wraps the whole port, so that no stream or route can miss it.
func (s *service) authorize(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, err := certs.Identity(r.TLS.VerifiedChains[0][0])
		if err != nil || name != "admin" {
			s.Logger.Warn("denied a request", "user", name, "path", r.URL.Path)
			writeError(w, r, errorf(connect.CodePermissionDenied, "this server does not know the user %q", name))
			return
		}
		s.Logger.Debug("request", "user", name, "path", r.URL.Path)
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, name)))
	})
}
