# promtool test rules packaging/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy follower, and one in its first build, raise nothing
    interval: 1m
    input_series:
      - {series: 'up{job="outrigger", instance="a"}', values: 1+0x30}
      - {series: 'outrigger_state{instance="a", state="building"}', values: 0+0x30}
      - {series: 'outrigger_staleness_seconds{instance="a"}', values: 0.2+0x30}
      - {series: 'outrigger_retained_wal_bytes{instance="a"}', values: 2e10+0x30}
      - {series: 'outrigger_wal_headroom_bytes{instance="a"}', values: 9e10+0x30}
      - {series: 'outrigger_failover_ready{instance="a"}', values: 0+0x30}
      - {series: 'outrigger_index_builds_total{instance="a", index="i"}', values: 0 1+0x29}
      - {series: 'outrigger_refusals_total{instance="a", reason="unsupported"}', values: 0+600x30}
      - {series: 'outrigger_quarantined_documents{instance="a", index="s"}', values: 0+0x30}
      - {series: 'outrigger_state{instance="b", state="building"}', values: 1+0x30}
      - {series: 'outrigger_staleness_seconds{instance="b"}', values: 60+60x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="outrigger", instance="a"}', values: 0+0x30}
      - {series: 'outrigger_state{instance="b", state="blocked"}', values: 1+0x30}
      - {series: 'outrigger_state{instance="b", state="building"}', values: 0+0x30}
      - {series: 'outrigger_staleness_seconds{instance="b"}', values: 0+60x30}
      - {series: 'outrigger_index_state{instance="b", index="i", state="blocked"}', values: 1+0x30}
      - {series: 'outrigger_quarantined_documents{instance="b", index="s"}', values: 1+0x30}
      - {series: 'outrigger_retained_wal_bytes{instance="b"}', values: 6e9+0x30}
      - {series: 'outrigger_wal_headroom_bytes{instance="b"}', values: 4e9+0x30}
      - {series: 'outrigger_retained_wal_bytes{instance="c"}', values: 2e10+0x30}
      - {series: 'outrigger_index_builds_total{instance="c", index="i"}', values: 1+1x30}
      - {series: 'outrigger_refusals_total{instance="c", reason="overloaded"}', values: 0+600x30}
      - {series: 'outrigger_failover_ready{instance="c"}', values: 1 0+0x29}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OutriggerDown"}', value: 1}
          - {labels: '{alertname="OutriggerBlocked"}', value: 1}
          - {labels: '{alertname="OutriggerStale"}', value: 1}
          - {labels: '{alertname="OutriggerIndexBlocked"}', value: 1}
          - {labels: '{alertname="OutriggerDocumentsQuarantined"}', value: 1}
          - {labels: '{alertname="OutriggerSlotAtRisk"}', value: 1}
          - {labels: '{alertname="OutriggerWalUnbounded"}', value: 1}
          - {labels: '{alertname="OutriggerRebuildsRepeat"}', value: 1}
          - {labels: '{alertname="OutriggerOverloaded"}', value: 1}
          - {labels: '{alertname="OutriggerFailoverNotReady"}', value: 1}
