package api

import (
	"crypto/x509"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobd/jobd/server/internal/metrics"
	"github.com/jobd/jobd/server/internal/pki"
)

// metricsHandler serves what Prometheus scrapes.
type metricsHandler struct {
	metrics *metrics.Metrics
	state   func() metrics.State
	trust   *pki.Trust
}

func (h *metricsHandler) serve(w *response, r *http.Request) error {
	h.metrics.Handler(h.stateWithExpiry).ServeHTTP(w, r)
	return nil
}

func (h *metricsHandler) stateWithExpiry() metrics.State {
	byExpiry := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	state := h.state()
	state.Expiry = map[string]time.Time{
		"server":    h.trust.Certificate().NotAfter,
		"authority": slices.MinFunc(h.trust.Authorities(), byExpiry).NotAfter,
	}
	return state
}

// measure times the calls that match a pattern of [rules].
func measure(m *metrics.Metrics, pattern string, next http.Handler) http.Handler {
	isRPC := strings.HasPrefix(pattern, "/") // a plain route's pattern begins with its method
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		next.ServeHTTP(w, r)

		c := callerOf(r.Context())
		code := "ok"
		switch {
		case c.failure != 0:
			code = c.failure.String()
		case isRPC && !c.decoded:
			code = connect.CodeInvalidArgument.String()
		}
		m.Called(pattern, code, time.Since(began))
	})
}
