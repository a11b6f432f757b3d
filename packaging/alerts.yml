# Prometheus rules. They expect the followers to be scraped as the job "outrigger".
groups:
  - name: outrigger
    rules:
      - alert: OutriggerDown
        expr: up{job="outrigger"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, and its slot holds more and more WAL."

      - alert: OutriggerBlocked
        expr: outrigger_state{state="blocked"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} needs a person. `outrigger status` names the remedy."

      # 30 is the default max_staleness. Nothing is fresh before a first build has finished.
      - alert: OutriggerStale
        expr: |
          outrigger_staleness_seconds > 30
          unless ignoring (state) outrigger_state{state="building"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is too far behind, and refuses lookups."

      - alert: OutriggerIndexBlocked
        expr: outrigger_index_state{state="blocked"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.index }} is blocked. `outrigger status` names the remedy."

      - alert: OutriggerDocumentsQuarantined
        expr: outrigger_quarantined_documents > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.index }} lacks rejected documents. `outrigger quarantine` lists them."

      - alert: OutriggerSlotAtRisk
        expr: outrigger_wal_headroom_bytes < outrigger_retained_wal_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The slot of {{ $labels.instance }} holds over half of the WAL that it may."

      - alert: OutriggerWalUnbounded
        expr: outrigger_retained_wal_bytes > 10 * 1024 ^ 3 unless outrigger_wal_headroom_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The slot of {{ $labels.instance }} holds over 10 GB of WAL, with no limit."

      - alert: OutriggerRebuildsRepeat
        expr: increase(outrigger_index_builds_total[6h]) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.index }} is built again and again. The log says why."

      - alert: OutriggerOverloaded
        expr: |
          sum without (reason) (rate(outrigger_refusals_total{reason=~"overloaded|ingress_deadline|processing_timeout"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses lookups for lack of capacity."

      # Only where a failover would have been free within the last day.
      - alert: OutriggerFailoverNotReady
        expr: outrigger_failover_ready == 0 and max_over_time(outrigger_failover_ready[1d]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A failover would now cost {{ $labels.instance }} a rebuild."
