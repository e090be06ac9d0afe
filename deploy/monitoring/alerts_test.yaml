# For `promtool test rules`, beside the plain form of alerts.yaml. Each rule is seen quiet and firing.
rule_files: [weir.rules.yaml]
tests:
  - name: a target that is down, but not another job's
    interval: 1m
    input_series:
      - series: up{job="weir", instance="a"}
        values: 1x10 0x30
      - series: up{job="other", instance="b"}
        values: 0x40
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 12m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="WeirDown", alertstate="firing", severity="critical", job="weir", instance="a"}
            value: 1

  - name: brokers that stay unreachable, but not clients that leave
    interval: 1m
    input_series:
      - series: weir_connections_closed_total{listener="app", reason="unreachable"}
        values: 0x10 1+1x30
      - series: weir_connections_closed_total{listener="other", reason="client_closed"}
        values: 0+9x40
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirCannotReachBrokers", alertstate="firing", severity="critical", listener="app"}
            value: 1

  - name: steady failures, but not a single one
    interval: 1m
    input_series:
      - series: weir_records_total{pipeline="clean", outcome="failed"}
        values: 0x10 1+1x30
      - series: weir_records_total{pipeline="once", outcome="failed"}
        values: 0x10 1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirRefusesRecords", alertstate="firing", severity="warning", pipeline="clean"}
            value: 1

  - name: a tenth of the records as dead letters, but not dropped ones
    interval: 1m
    input_series:
      - series: weir_records_total{pipeline="clean", outcome="kept"}
        values: 0+90x40
      - series: weir_records_total{pipeline="clean", outcome="dead_lettered"}
        values: 0x10 10+10x30
      - series: weir_records_total{pipeline="filter", outcome="dropped"}
        values: 0+50x40
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirManyBadRecords", alertstate="firing", severity="warning", pipeline="clean"}
            value: 1

  - name: a mask that stops finding its column, but not an idle one, a rare column or one that was never there
    interval: 1m
    input_series:
      - series: weir_records_total{pipeline="clean", outcome="kept"}
        values: 0+100x120
      - series: weir_hidden_values_total{pipeline="clean", step="1-mask", column="email"}
        values: 0+100x60 6000x60
      - series: weir_hidden_values_total{pipeline="clean", step="1-mask", column="card"}
        values: 0+100x120
      - series: weir_hidden_values_total{pipeline="clean", step="1-mask", column="rare"}
        values: 0x20 3x100
      - series: weir_hidden_values_total{pipeline="clean", step="1-mask", column="absent"}
        values: 0x120
      - series: weir_records_total{pipeline="idle", outcome="kept"}
        values: 0+100x60 6000x60
      - series: weir_hidden_values_total{pipeline="idle", step="1-mask", column="email"}
        values: 0+100x60 6000x60
      - series: weir_topology_records_total{topology="copy", node="out", outcome="written"}
        values: 0+100x120
      - series: weir_hidden_values_total{pipeline="copy", step="out/1-mask", column="email"}
        values: 0+100x60 6000x60
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 85m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 110m
        exp_samples:
          - labels: ALERTS{alertname="WeirMaskFindsNothing", alertstate="firing", severity="critical", pipeline="clean", step="1-mask", column="email"}
            value: 1
          - labels: ALERTS{alertname="WeirMaskFindsNothing", alertstate="firing", severity="critical", pipeline="copy", step="out/1-mask", column="email"}
            value: 1

  - name: fetches that keep stalling
    interval: 1m
    input_series:
      - series: weir_fetch_stalls_total{reason="bad_record"}
        values: 0x10 5+5x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirConsumersStalled", alertstate="firing", severity="critical", reason="bad_record"}
            value: 1

  - name: failed lookups, but not unknown schemas
    interval: 1m
    input_series:
      - series: weir_registry_requests_total{namespace="shop", outcome="failed"}
        values: 0x10 1+1x30
      - series: weir_registry_requests_total{namespace="bank", outcome="unknown"}
        values: 0+1x40
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirRegistryFailing", alertstate="firing", severity="warning", namespace="shop"}
            value: 1

  - name: failed requests for a key
    interval: 1m
    input_series:
      - series: weir_key_requests_total{key="pii", outcome="failed"}
        values: 0x10 1+1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirKeyServiceFailing", alertstate="firing", severity="warning", key="pii"}
            value: 1

  - name: a budget that stays full
    interval: 1m
    input_series:
      - series: weir_memory_used_bytes{instance="a", budget="response"}
        values: 50x10 95x30
      - series: weir_memory_limit_bytes{instance="a", budget="response"}
        values: 100x40
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: ALERTS{alertname="WeirMemoryBudgetFull", alertstate="firing", severity="warning", instance="a", budget="response"}
            value: 1

  - name: a tenth of the frames turning slow
    interval: 1m
    input_series:
      - series: weir_added_latency_seconds_bucket{listener="app", api="Produce", le="0.25"}
        values: 0+100x10 1090+90x29
      - series: weir_added_latency_seconds_bucket{listener="app", api="Produce", le="1"}
        values: 0+100x40
      - series: weir_added_latency_seconds_bucket{listener="app", api="Produce", le="+Inf"}
        values: 0+100x40
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 20m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: ALERTS{alertname="WeirAddsLatency", alertstate="firing", severity="warning", listener="app", api="Produce"}
            value: 1

  - name: a config that was not taken
    interval: 1m
    input_series:
      - series: weir_config_stale{instance="a"}
        values: 0x10 1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirConfigStale", alertstate="firing", severity="warning", instance="a"}
            value: 1

  - name: a view that has stopped
    interval: 1m
    input_series:
      - series: weir_view_problem{view="large"}
        values: 0x10 1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirViewStopped", alertstate="firing", severity="critical", view="large"}
            value: 1

  - name: a table that is out of date
    interval: 1m
    input_series:
      - series: weir_table_current{table="users"}
        values: 1x10 0x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - labels: ALERTS{alertname="WeirTableNotCurrent", alertstate="firing", severity="critical", table="users"}
            value: 1

  - name: a stalled partition
    interval: 1m
    input_series:
      - series: weir_topology_stalled{topology="revenue"}
        values: 0x10 1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 12m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="WeirTopologyStalled", alertstate="firing", severity="critical", topology="revenue"}
            value: 1

  - name: lag that grows, but not lag that shrinks
    interval: 1m
    input_series:
      - series: weir_topology_lag_records{topology="revenue", slot="0"}
        values: 0+10000x40
      - series: weir_topology_lag_records{topology="new", slot="0"}
        values: 900000-10000x40
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 20m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: ALERTS{alertname="WeirTopologyFallingBehind", alertstate="firing", severity="warning", topology="revenue"}
            value: 1

  - name: a slot that nobody takes, but not a handover or a removed topology
    interval: 1m
    input_series:
      - series: weir_topology_stalled{topology="revenue"}
        values: 0x40
      - series: weir_topology_slot_owner{topology="revenue", slot="0", member="a"}
        values: 1x10 stale
      - series: weir_topology_slot_owner{topology="revenue", slot="1", member="a"}
        values: 1x10 stale
      - series: weir_topology_slot_owner{topology="revenue", slot="1", member="b"}
        values: _x12 1x28
      - series: weir_topology_slot_owner{topology="removed", slot="0", member="a"}
        values: 1x10 stale
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 14m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - labels: ALERTS{alertname="WeirTopologySlotUnowned", alertstate="firing", severity="critical", topology="revenue", slot="0"}
            value: 1

  - name: the first gap, for a while
    interval: 1m
    input_series:
      - series: weir_topology_offset_gaps_total{topology="revenue"}
        values: _x10 1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 35m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 11m
        exp_samples:
          - labels: ALERTS{alertname="WeirTopologyOffsetGap", alertstate="firing", severity="critical", topology="revenue"}
            value: 1

  - name: a journal that stays unwritable
    interval: 1m
    input_series:
      - series: weir_journal_failing{instance="a"}
        values: 0x10 1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 10m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 13m
        exp_samples:
          - labels: ALERTS{alertname="WeirJournalFailing", alertstate="firing", severity="critical", instance="a"}
            value: 1

  - name: one late row, for a while
    interval: 1m
    input_series:
      - series: weir_topology_records_total{topology="revenue", node="totals", outcome="late"}
        values: 0x10 1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 35m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 12m
        exp_samples:
          - labels: ALERTS{alertname="WeirTopologyLateRows", alertstate="firing", severity="warning", topology="revenue", node="totals"}
            value: 1

  - name: windows that keep closing early
    interval: 1m
    input_series:
      - series: weir_topology_windows_closed_early_total{topology="revenue", node="totals"}
        values: 0x10 1+1x30
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 15m }
      - expr: ALERTS{alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - labels: ALERTS{alertname="WeirTopologyClosesWindowsEarly", alertstate="firing", severity="info", topology="revenue"}
            value: 1
