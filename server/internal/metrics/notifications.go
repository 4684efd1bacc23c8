package metrics

import "github.com/prometheus/client_golang/prometheus"

// Delivery is what became of a notification, or of a try to send it.
type Delivery struct {
	Destination string
	Result      DeliveryResult
}

// DeliveryResult is a value of the label "result".
type DeliveryResult string

// A message may fail many times before it is delivered or expires.
const (
	Delivered DeliveryResult = "delivered"
	Failed    DeliveryResult = "failed"
	Expired   DeliveryResult = "expired"
)

var (
	notificationsPending = prometheus.NewDesc("jobd_notifications_pending", "The notifications that have yet to be delivered.", []string{"destination"}, nil)
	notificationResults  = prometheus.NewDesc("jobd_notification_deliveries_total", "Tries that delivered a notification or failed, and notifications that expired.", []string{"destination", "result"}, nil)
)

// collectNotifications gives each result from 0 on, so that an alert on a rise sees the first failure.
func collectNotifications(out chan<- prometheus.Metric, state State) {
	names := map[string]bool{}
	for _, destination := range state.Destinations {
		names[destination.GetName()] = true
		out <- prometheus.MustNewConstMetric(notificationsPending, prometheus.GaugeValue, float64(destination.GetPending()), destination.GetName())
	}
	for delivery := range state.Deliveries {
		names[delivery.Destination] = true
	}
	for name := range names {
		for _, result := range []DeliveryResult{Delivered, Failed, Expired} {
			count := state.Deliveries[Delivery{name, result}]
			out <- prometheus.MustNewConstMetric(notificationResults, prometheus.CounterValue, float64(count), name, string(result))
		}
	}
}
