# What follows `spec:` is a plain rule file, for a Prometheus without the operator.
# Rules group by namespace, so that each alert can be routed to the team that runs that weir.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: weir
spec:
  groups:
    - name: weir-proxy
      rules:
        - alert: WeirDown
          expr: up{job="weir"} == 0
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: weir at {{ $labels.instance }} does not answer.
            description: Its clients cannot reach Kafka. The log of its last run says why it stopped.

        - alert: WeirCannotReachBrokers
          expr: sum by (namespace, listener) (rate(weir_connections_closed_total{reason="unreachable"}[5m])) > 0
          for: 10m
          labels: { severity: critical }
          annotations:
            summary: Listener {{ $labels.listener }} keeps closing connections for want of a broker.
            description: The log names the broker and the cause.

        - alert: WeirRefusesRecords
          expr: sum by (namespace, pipeline) (rate(weir_records_total{outcome="failed"}[5m])) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Pipeline {{ $labels.pipeline }} keeps failing records.
            description: Producers lose whole batches, or consumers stand still. `weir status` shows the step.

        - alert: WeirManyBadRecords
          expr: |
            sum by (namespace, pipeline) (rate(weir_records_total{outcome=~"skipped|dead_lettered"}[5m]))
              / sum by (namespace, pipeline) (rate(weir_records_total[5m])) > 0.01
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Pipeline {{ $labels.pipeline }} leaves out {{ $value | humanizePercentage }} of its records as bad.
            description: "`weir preview` shows which step finds them bad, and why."

        - alert: WeirMaskFindsNothing
          # The second half is how many values the last day's rate predicts. It spares rare columns and idle topics.
          expr: |
            sum by (namespace, pipeline, step, column) (increase(weir_hidden_values_total[30m])) == 0
              and sum by (namespace, pipeline, step, column) (increase(weir_hidden_values_total[1d]))
                * on (namespace, pipeline) group_left () (
                  sum by (namespace, pipeline) (increase(weir_records_total{outcome="kept"}[30m]))
                    / sum by (namespace, pipeline) (increase(weir_records_total{outcome="kept"}[1d]))
                  or on (namespace, pipeline) label_replace(
                    sum by (namespace, topology) (increase(weir_topology_records_total{outcome="written"}[30m]))
                      / sum by (namespace, topology) (increase(weir_topology_records_total{outcome="written"}[1d])),
                    "pipeline", "$1", "topology", "(.+)")
                ) > 10
          for: 10m
          labels: { severity: critical }
          annotations:
            summary: Step {{ $labels.step }} of {{ $labels.pipeline }} no longer finds {{ $labels.column }}.
            description: If the column was renamed and the step is optional, it now passes in the clear. The alert ends within a day, even if nothing is done.

        - alert: WeirConsumersStalled
          expr: sum by (namespace, reason) (rate(weir_fetch_stalls_total[5m])) > 0
          for: 10m
          labels: { severity: critical }
          annotations:
            summary: Consumers cannot move on ({{ $labels.reason }}).
            description: Some clients do not report this themselves. `weir status` names the partition.

        - alert: WeirViewStopped
          expr: weir_view_problem == 1
          for: 10m
          labels: { severity: critical }
          annotations:
            summary: The view {{ $labels.view }} is not served, or lacks partitions.
            description: Its consumers wait. `weir status` has the cause and the remedy.

        - alert: WeirTableNotCurrent
          expr: weir_table_current == 0
          for: 10m
          labels: { severity: critical }
          annotations:
            summary: weir at {{ $labels.instance }} cannot keep the table {{ $labels.table }} current.
            description: Records that look it up wait. `weir status` has the cause.

        - alert: WeirRegistryFailing
          expr: sum by (namespace) (rate(weir_registry_requests_total{outcome=~"failed|refused"}[5m])) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Requests to the schema registry keep failing.
            description: Cached schemas still serve. Records with any other wait, and so will all after a restart.

        - alert: WeirKeyServiceFailing
          expr: sum by (namespace, key) (rate(weir_key_requests_total{outcome="failed"}[5m])) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Requests for the key {{ $labels.key }} keep failing.
            description: Records that need a data key which is not cached wait.

        - alert: WeirMemoryBudgetFull
          expr: avg_over_time(weir_memory_used_bytes[5m]) / weir_memory_limit_bytes > 0.8
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: The {{ $labels.budget }} budget of {{ $labels.instance }} is nearly full.
            description: Clients wait for memory. Raise the budget under [limits], and the container's limit with it.

        - alert: WeirAddsLatency
          expr: |
            histogram_quantile(0.99,
              sum by (namespace, listener, api, le) (rate(weir_added_latency_seconds_bucket[5m]))) > 0.25
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: "{{ $labels.api }} on listener {{ $labels.listener }} spends over 250 ms in weir, at p99."
            description: Look for too little CPU, a slow registry, or a slow dead-letter topic.

        - alert: WeirConfigStale
          expr: weir_config_stale == 1
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: The config of {{ $labels.instance }} is not all in force.
            description: It needs a restart, or it is bad and a restart would fail. The log says which.

        - alert: WeirJournalFailing
          expr: weir_journal_failing == 1
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: weir at {{ $labels.instance }} cannot write its journal.
            description: Idempotent producers of pipelines that drop records wait. Free space in data_dir; `weir status` has the cause.

    - name: weir-topology
      rules:
        - alert: WeirTopologyStalled
          expr: sum by (namespace, topology) (weir_topology_stalled) > 0
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: Topology {{ $labels.topology }} has partitions or slots that cannot move on.
            description: "`weir status` on its members says why."

        - alert: WeirTopologyFallingBehind
          # The second half spares a topology that is catching up.
          expr: |
            sum by (namespace, topology) (weir_topology_lag_records) > 100000
              and sum by (namespace, topology) (weir_topology_lag_records)
                > sum by (namespace, topology) (weir_topology_lag_records offset 10m)
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: Topology {{ $labels.topology }} is {{ $value | humanize }} records behind, and losing ground.
            description: Add members, up to one for each slot, or give them more CPU.

        - alert: WeirTopologySlotUnowned
          # A slot is known by having had an owner within the hour. A topology that was removed is spared.
          expr: |
            (
              count by (namespace, topology, slot) (last_over_time(weir_topology_slot_owner[1h]))
                unless count by (namespace, topology, slot) (weir_topology_slot_owner)
            ) and on (namespace, topology) weir_topology_stalled
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: Slot {{ $labels.slot }} of topology {{ $labels.topology }} has no owner.
            description: Its partitions are not read, and windows stay open. The members' logs say why.

        - alert: WeirTopologyOffsetGap
          # A counter's series begins at its first event, which increase() does not see.
          expr: |
            sum by (namespace, topology) (
              increase(weir_topology_offset_gaps_total[15m]) > 0
                or (weir_topology_offset_gaps_total > 0 unless weir_topology_offset_gaps_total offset 15m)
            )
          labels: { severity: critical }
          annotations:
            summary: Input of topology {{ $labels.topology }} was deleted before it was read.
            description: Its results lack those records. The log has the range.

        - alert: WeirTopologyLateRows
          # The first commit can count some before the first scrape, which increase() does not see.
          expr: |
            sum by (namespace, topology, node) (
              increase(weir_topology_records_total{outcome="late"}[15m]) > 0
                or (weir_topology_records_total{outcome="late"} > 0 unless weir_topology_records_total offset 15m)
            )
          labels: { severity: warning }
          annotations:
            summary: Rows come too late for node {{ $labels.node }} of topology {{ $labels.topology }}.
            description: Its results lack them. `weir status` names the topic that has them. A longer grace takes such rows.

        - alert: WeirTopologyClosesWindowsEarly
          expr: sum by (namespace, topology) (increase(weir_topology_windows_closed_early_total[15m])) > 0
          for: 15m
          labels: { severity: info }
          annotations:
            summary: Topology {{ $labels.topology }} closes windows early, to stay under max_state.
            description: Rows for those windows are late. Raise max_state, add members, or set grace.
