package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/worker"
)

// State is how the server stands at a scrape.
type State struct {
	// DatabaseDown is set if the database could not be read. What comes from it is then left out.
	DatabaseDown bool
	Pools        []*jobv1.Pool
	Nodes        []*jobv1.Node
	Fleets       []*jobv1.Fleet
	Destinations []*jobv1.Destination
	// Deliveries counts what has become of notifications on this node.
	Deliveries map[Delivery]int64
	// Running counts the jobs that have left the queue, by pool.
	Running                            map[string]map[jobv1.JobState]int
	Output, StoredOutput, DroppedTrace int64
	Runtimes                           []*jobv1.Runtime
	ImageCache                         int64
	// Disk is nil on a node that runs no jobs.
	Disk *worker.Disk
	// Expiry is by the kind of certificate.
	Expiry map[string]time.Time
}

var (
	jobs     = prometheus.NewDesc("jobd_jobs", "Jobs and members of arrays that have not ended. Those that are queued are the queue's depth.", []string{"pool", "state"}, nil)
	slots    = prometheus.NewDesc("jobd_pool_slots", "How many jobs a pool may run at once.", []string{"pool"}, nil)
	paused   = prometheus.NewDesc("jobd_pool_paused", "1 while a pool is paused.", []string{"pool"}, nil)
	nodes    = prometheus.NewDesc("jobd_nodes", "The nodes of the cluster.", []string{"state"}, nil)
	output   = prometheus.NewDesc("jobd_output_bytes_total", "What jobs have written to stdout and stderr.", nil, nil)
	stored   = prometheus.NewDesc("jobd_stored_output_bytes", "The output that is on disk.", nil, nil)
	dropped  = prometheus.NewDesc("jobd_trace_events_dropped_total", "Trace events that came faster than they could be stored.", nil, nil)
	up       = prometheus.NewDesc("jobd_runtime_up", "1 while a runtime can run jobs.", []string{"runtime"}, nil)
	database = prometheus.NewDesc("jobd_database_up", "1 while this node can read the database.", nil, nil)
	cache    = prometheus.NewDesc("jobd_image_cache_bytes", "The images that are on disk.", nil, nil)
	expiry   = prometheus.NewDesc("jobd_certificate_expiry_timestamp_seconds", "When a certificate expires; for the authorities, the first to.", []string{"certificate"}, nil)
)

var (
	diskSize    = prometheus.NewDesc("jobd_disk_bytes", "The size of the state directory's filesystem, without what is kept for root.", nil, nil)
	diskFree    = prometheus.NewDesc("jobd_disk_free_bytes", "How much of that jobs can still write.", nil, nil)
	diskInodes  = prometheus.NewDesc("jobd_disk_free_inodes", "How many more files it can hold.", nil, nil)
	diskLow     = prometheus.NewDesc("jobd_disk_low", "1 while it is running out of space or inodes.", nil, nil)
	diskFillers = prometheus.NewDesc("jobd_disk_fillers", "The users whose jobs wait because they were filling it.", nil, nil)
)

type stateCollector func() State

// Describe gives nothing, since the pools are not known ahead.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (read stateCollector) Collect(out chan<- prometheus.Metric) {
	state := read()
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	for _, pool := range state.Pools {
		name := pool.GetName()
		gauge(jobs, int64(pool.GetQueued()), name, "queued")
		for _, s := range []jobv1.JobState{jobv1.JobState_JOB_STATE_CREATED, jobv1.JobState_JOB_STATE_STARTED, jobv1.JobState_JOB_STATE_STOPPING} {
			gauge(jobs, int64(state.Running[name][s]), name, label(s, "JOB_STATE_"))
		}
		gauge(slots, int64(pool.GetSlots()), name)
		gauge(paused, oneIf(pool.GetPaused()), name)
	}
	if len(state.Nodes) > 0 {
		counts := map[jobv1.Node_State]int64{
			jobv1.Node_STATE_READY:       0,
			jobv1.Node_STATE_SILENT:      0,
			jobv1.Node_STATE_UNREACHABLE: 0,
		}
		for _, node := range state.Nodes {
			counts[node.GetState()]++
		}
		for s, count := range counts {
			gauge(nodes, count, label(s, "STATE_"))
		}
	}
	for _, fleet := range state.Fleets {
		collectFleet(out, fleet)
	}
	collectNotifications(out, state)
	for _, runtime := range state.Runtimes {
		gauge(up, oneIf(runtime.GetProblem() == ""), runtime.GetName())
	}
	if disk := state.Disk; disk != nil {
		gauge(diskSize, disk.Bytes)
		gauge(diskFree, disk.FreeBytes)
		gauge(diskInodes, disk.FreeInodes)
		gauge(diskLow, oneIf(disk.Low))
		gauge(diskFillers, int64(len(disk.Fillers)))
	}
	gauge(cache, state.ImageCache)
	gauge(database, oneIf(!state.DatabaseDown))
	if !state.DatabaseDown {
		gauge(stored, state.StoredOutput)
	}
	for kind, end := range state.Expiry {
		gauge(expiry, end.Unix(), kind)
	}
	out <- prometheus.MustNewConstMetric(output, prometheus.CounterValue, float64(state.Output))
	out <- prometheus.MustNewConstMetric(dropped, prometheus.CounterValue, float64(state.DroppedTrace))
}

// oneIf is the value of a gauge that stands for a condition.
func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
