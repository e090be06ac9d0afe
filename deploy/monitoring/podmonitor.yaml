apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: weir
spec:
  namespaceSelector: { any: true }
  selector:
    matchLabels: { weir-metrics: "true" }
  podMetricsEndpoints:
    - port: weir-admin
      path: /metrics
      interval: 30s
      relabelings:
        # The alert WeirDown looks for this job.
        - { action: replace, targetLabel: job, replacement: weir }
