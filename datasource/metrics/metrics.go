// Package metrics presents the status to Prometheus.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"bootseed/internal/datasource/fault"
	"bootseed/internal/datasource/server"
	"bootseed/internal/datasource/status"
)

// Metrics has only bootseed_ series: Go runtime ones in the textfile would
// clash with node_exporter's own.
type Metrics struct {
	registry *prometheus.Registry
	refused  *prometheus.CounterVec
}

// New returns metrics that call current at each scrape.
func New(current func() status.Status) *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		refused: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "bootseed_refused_total", Help: "Requests and connections turned away, by reason.",
		}, []string{"reason"}),
	}
	for _, reason := range server.Refusals() {
		m.refused.WithLabelValues(string(reason))
	}
	m.registry.MustRegister(m.refused, prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collect(current(), out) }))
	return m
}

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

// Refused counts a caller that was turned away.
func (m *Metrics) Refused(reason server.Refusal) { m.refused.WithLabelValues(string(reason)).Inc() }

// WriteTextfile replaces path atomically, for node_exporter.
func (m *Metrics) WriteTextfile(path string) error {
	return prometheus.WriteToTextfile(path, m.registry)
}

func collect(s status.Status, out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		var names, values []string
		for name, value := range labels {
			names, values = append(names, name), append(values, value)
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("bootseed_"+name, help, names, nil), kind, value, values...)
	}
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue

	emit(gauge, "info", "Always 1; the labels give the version and the kind of user-data.", 1,
		prometheus.Labels{"version": s.Version, "source": string(s.Source)})
	for _, state := range []status.State{status.Waiting, status.Ready, status.Failed} {
		emit(gauge, "state", "1 for this boot's outcome so far.", oneIf(s.State == state), prometheus.Labels{"state": string(state)})
	}
	for _, code := range fault.Codes() {
		labels := prometheus.Labels{"code": string(code)}
		emit(gauge, "error", "1 for the cause of the current wait or failure.", oneIf(s.Error != nil && s.Error.Code == code), labels)
		emit(counter, "retries_total", "Calls to IMDS and AWS that failed and were to be tried again, by cause.", float64(s.Retries[code]), labels)
	}
	for phase, seconds := range s.PhaseSeconds {
		emit(gauge, "phase_seconds", "How long each phase took this boot.", seconds, prometheus.Labels{"phase": string(phase)})
	}
	emit(gauge, "rescue", "1 if this boot was served rescue.", oneIf(s.Rescue), nil)
	emit(gauge, "warnings", "Warnings that bootseed status shows.", float64(len(s.Warnings)), nil)
	emit(gauge, "pending_deletes", "Secrets that bootseed is still trying to delete.", float64(s.PendingDeletes), nil)
	emit(gauge, "undeleted_secrets", "Secrets that were read and should be gone, but are not.", float64(s.UndeletedSecrets), nil)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
