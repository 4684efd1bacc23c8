package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

var (
	fleetInstances = prometheus.NewDesc("jobd_fleet_instances", "A fleet's instances. Those that have no id yet are creating.", []string{"pool", "state"}, nil)
	fleetMaximum   = prometheus.NewDesc("jobd_fleet_max_instances", "How many instances a fleet may have.", []string{"pool"}, nil)
	fleetSlots     = prometheus.NewDesc("jobd_fleet_slots", "A fleet's slots that are busy, idle, to be kept idle, and that jobs are waiting for.", []string{"pool", "kind"}, nil)
	fleetProblem   = prometheus.NewDesc("jobd_fleet_problem", "1 while something keeps a fleet from working.", []string{"pool"}, nil)
	fleetCreated   = prometheus.NewDesc("jobd_fleet_created_total", "The instances that a fleet has gained.", []string{"pool", "cause"}, nil)
	fleetDeleted   = prometheus.NewDesc("jobd_fleet_deleted_total", "The instances that a fleet has deleted or lost.", []string{"pool", "cause"}, nil)
)

func collectFleet(out chan<- prometheus.Metric, fleet *jobv1.Fleet) {
	gauge := func(desc *prometheus.Desc, value int32, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{fleet.GetPool()}, labels...)...)
	}
	counts := map[jobv1.Instance_State]int32{jobv1.Instance_STATE_CREATING: fleet.GetPending()}
	for _, instance := range fleet.GetInstances() {
		counts[instance.GetState()]++
	}
	for state := jobv1.Instance_STATE_CREATING; state < jobv1.Instance_STATE_DELETED; state++ {
		gauge(fleetInstances, counts[state], label(state, "STATE_"))
	}
	for kind, count := range map[string]int32{
		"busy":        fleet.GetBusySlots(),
		"idle":        fleet.GetIdleSlots(),
		"idle_target": fleet.GetIdleTarget(),
		"demand":      fleet.GetDemand(),
	} {
		gauge(fleetSlots, count, kind)
	}
	gauge(fleetMaximum, fleet.GetMaxInstances())
	gauge(fleetProblem, int32(oneIf(fleet.GetProblem() != "")))
	for _, total := range fleet.GetTotals() {
		desc := fleetCreated
		count := total.GetChange()
		if count < 0 {
			desc = fleetDeleted
			count = -count
		}
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(count), fleet.GetPool(), label(total.GetCause(), "SCALING_CAUSE_"))
	}
}
