// Package metrics defines what /metrics shows. No label tells of one job or one user.
package metrics

import (
	"net/http"
	"strconv"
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

	launches, failures, fallbacks, pulls *prometheus.CounterVec
	launchTimes                          *prometheus.HistogramVec
}

// New returns metrics that are all 0.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	quick := []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10}
	histogram := func(name, help string, buckets []float64, labels ...string) *prometheus.HistogramVec {
		return with.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Metrics{
		registry: registry,
		ended:    counter("jobd_jobs_ended_total", "Jobs and members of arrays that have ended.", "pool", "state", "reason", "succeeded"),
		repeated: counter("jobd_attempts_repeated_total", "Attempts after which their job was queued again.", "pool", "reason"),
		waits: histogram("jobd_queue_wait_seconds", "The time from a job's submission until it first left the queue.",
			[]float64{.01, .1, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600}, "pool"),
		starts: histogram("jobd_start_latency_seconds", "The time from an attempt's claim until its program ran.", quick, "pool"),
		calls:  histogram("jobd_rpc_duration_seconds", "The time taken by calls, but for streams, transfers and WaitJob.", quick, "call", "code"),

		launches:    counter("jobd_runtime_starts_total", "Attempts that a runtime was asked to start.", "runtime"),
		failures:    counter("jobd_runtime_start_failures_total", "Attempts that a runtime could not start, through no fault of their programs.", "runtime"),
		fallbacks:   counter("jobd_runtime_fallbacks_total", "Attempts that went to a fallback, since their runtime was not working.", "runtime", "fallback"),
		launchTimes: histogram("jobd_runtime_start_latency_seconds", "The time from when a runtime was given an attempt until its program ran.", quick, "runtime"),
		pulls:       counter("jobd_image_pulls_total", "Attempts that had to wait for an image to be fetched.", "result"),
	}
}

func label(value interface{ String() string }, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// Ended counts jobs that have ended alike.
func (m *Metrics) Ended(pool string, status *jobv1.JobStatus, count int) {
	succeeded := strconv.FormatBool(status.GetSucceeded())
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

// Launched counts an attempt that goes to a runtime, which may not be the one that it asked for.
func (m *Metrics) Launched(runtime, asked string) {
	m.launches.WithLabelValues(runtime).Inc()
	if runtime != asked {
		m.fallbacks.WithLabelValues(asked, runtime).Inc()
	}
}

// LaunchFailed counts an attempt that a runtime could not start.
func (m *Metrics) LaunchFailed(runtime string) { m.failures.WithLabelValues(runtime).Inc() }

// Ran notes how long a runtime took to start a program.
func (m *Metrics) Ran(runtime string, d time.Duration) {
	m.launchTimes.WithLabelValues(runtime).Observe(d.Seconds())
}

// Pulled counts a wait for an image.
func (m *Metrics) Pulled(result string) { m.pulls.WithLabelValues(result).Inc() }

// Called notes a call of an RPC or a route, by the pattern that it matched.
func (m *Metrics) Called(pattern, code string, d time.Duration) {
	m.calls.WithLabelValues(pattern, code).Observe(d.Seconds())
}

// Handler serves the metrics, with those that read gives at each scrape.
func (m *Metrics) Handler(read func() State) http.Handler {
	now := prometheus.NewRegistry()
	now.MustRegister(stateCollector(read))
	return promhttp.HandlerFor(prometheus.Gatherers{m.registry, now}, promhttp.HandlerOpts{DisableCompression: true})
}
