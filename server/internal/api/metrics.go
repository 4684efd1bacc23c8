package api

import (
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/server/internal/metrics"
)

func (s *service) serveMetrics(w http.ResponseWriter, r *http.Request) {
	s.Metrics.Handler(func() metrics.State {
		state := s.Scheduler.State()
		first := slices.MinFunc(s.Trust.Authorities(), func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
		state.Expiry = map[string]time.Time{"server": s.Trust.Certificate().NotAfter, "authority": first.NotAfter}
		return state
	}).ServeHTTP(w, r)
}

// measure times a call, unless that lasts as long as its job or its client likes.
func (s *service) measure(pattern string, rule rule, next http.Handler) http.Handler {
	if rule.stream {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began, code := time.Now(), "ok"
		if next.ServeHTTP(w, r); callerOf(r.Context()).failure != 0 {
			code = callerOf(r.Context()).failure.String()
		} else if !callerOf(r.Context()).decoded && strings.HasPrefix(pattern, "/") { // only an RPC's pattern has no method
			code = connect.CodeInvalidArgument.String()
		}
		s.Metrics.Called(pattern, code, time.Since(began))
	})
}
