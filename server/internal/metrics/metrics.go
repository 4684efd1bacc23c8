// Package metrics defines what /metrics shows. No label tells of one job or one user.
package metrics

import (
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

// Metrics counts from the start of this process.
type Metrics struct {
	registry             *prometheus.Registry
	ended, repeated      *prometheus.CounterVec
	waits, starts, calls *prometheus.HistogramVec
}

// New returns metrics that are all 0.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with, quick := promauto.With(registry), []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	return &Metrics{
		registry: registry,
		ended: with.NewCounterVec(prometheus.CounterOpts{Name: "jobd_jobs_ended_total", Help: "Jobs and members of arrays that have ended."},
			[]string{"pool", "state", "reason", "succeeded"}),
		repeated: with.NewCounterVec(prometheus.CounterOpts{Name: "jobd_attempts_repeated_total", Help: "Attempts after which their job was queued again."},
			[]string{"pool", "reason"}),
		waits: histogram("jobd_queue_wait_seconds", "The time from a job's submission until it first left the queue.",
			[]float64{.01, .1, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600}, "pool"),
		starts: histogram("jobd_start_latency_seconds", "The time from an attempt's claim until its program ran.", quick, "pool"),
		calls:  histogram("jobd_rpc_duration_seconds", "The time taken by calls, but for streams, transfers and WaitJob.", quick, "call", "code"),
	}
}

func label(value interface{ String() string }, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// Ended counts jobs that have ended alike.
func (m *Metrics) Ended(pool string, status *jobv1.JobStatus, count int) {
	succeeded := map[bool]string{true: "true", false: "false"}[status.GetSucceeded()]
	m.ended.WithLabelValues(pool, label(status.GetState(), "JOB_STATE_"), label(status.GetReason(), "END_REASON_"), succeeded).Add(float64(count))
}

// Repeated counts an attempt that another will follow.
func (m *Metrics) Repeated(pool string, reason jobv1.EndReason) {
	m.repeated.WithLabelValues(pool, label(reason, "END_REASON_")).Inc()
}

// Waited notes how long a job was queued.
func (m *Metrics) Waited(pool string, d time.Duration) {
	m.waits.WithLabelValues(pool).Observe(d.Seconds())
}

// Started notes how long a launch took.
func (m *Metrics) Started(pool string, d time.Duration) {
	m.starts.WithLabelValues(pool).Observe(d.Seconds())
}

// Called notes a call of an RPC or a route, by the pattern that it matched.
func (m *Metrics) Called(pattern, code string, d time.Duration) {
	m.calls.WithLabelValues(pattern, code).Observe(d.Seconds())
}

// Handler serves the metrics, with those that read gives at each scrape.
func (m *Metrics) Handler(read func() (State, error)) http.Handler {
	now := prometheus.NewRegistry()
	now.MustRegister(stateCollector(read))
	return promhttp.HandlerFor(prometheus.Gatherers{m.registry, now}, promhttp.HandlerOpts{DisableCompression: true})
}
