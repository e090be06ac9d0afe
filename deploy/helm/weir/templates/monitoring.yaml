{{- if .Values.monitoring.enabled }}
{{- $values := .Values.monitoring }}
{{- $name := include "weir.name" . }}
{{- $monitor := (.Files.Get "monitoring/podmonitor.yaml" | fromYaml).spec }}
{{- $_ := set (first $monitor.podMetricsEndpoints) "interval" $values.interval }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "weir.metadata" (dict "root" . "name" $name "labels" $values.labels) }}
spec: {{- toYaml $monitor | nindent 2 }}
{{- if $values.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "weir.metadata" (dict "root" . "name" $name "labels" $values.labels) }}
spec: {{- (.Files.Get "monitoring/alerts.yaml" | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
{{- if $values.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "weir.metadata" (dict "root" . "name" (print $name "-dashboard") "labels" (dict "grafana_dashboard" "1")) }}
data: {{- dict "weir.json" (.Files.Get "monitoring/dashboard.json") | toYaml | nindent 2 }}
{{- end }}
{{- end }}
