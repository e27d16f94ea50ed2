# Prometheus alert rules. The thresholds are a starting point. Scrape the proxies as the job `shotover`.
groups:
  - name: shotover
    rules:
      - alert: ShotoverDown
        expr: up{job="shotover"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Proxy {{ $labels.instance }} does not answer."

      - alert: ShotoverHasNoNode
        expr: min by (instance) (shotover_source_nodes_up) == 0 or (shotover_build_info unless on (instance) shotover_node_up)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Proxy {{ $labels.instance }} has a source that can use no node."

      - alert: ShotoverNodeDown
        expr: min by (node, rack) (shotover_node_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A proxy cannot use node {{ $labels.node }} of {{ $labels.rack }}."

      - alert: ShotoverErrors
        expr: |
          sum by (source) (rate(shotover_errors_total{code=~"server_error|unavailable|overloaded|.*_timeout|.*_failure"}[5m]))
            / sum by (source) (rate(shotover_request_duration_seconds_count[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of the requests to {{ $labels.source }} fail."

      - alert: ShotoverSlowRequests
        expr: histogram_quantile(0.99, sum by (source, le) (rate(shotover_request_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The p99 of {{ $labels.source }} is over 500 ms. The status page shows which statement."

      - alert: ShotoverLimitReached
        expr: sum by (instance, limit) (increase(shotover_limit_refusals_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Proxy {{ $labels.instance }} has reached its {{ $labels.limit }}."

      - alert: ShotoverShedsLoad
        expr: sum by (instance, chain) (rate(shotover_shedding_requests_total{outcome="shed"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The cluster behind {{ $labels.instance }} is overloaded. The status page shows who is being shed."

      - alert: ShotoverNearConnectionLimit
        expr: shotover_client_connections / shotover_client_connections_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Proxy {{ $labels.instance }} has over 90% of its connection_limit in use."

      - alert: ShotoverReloadFailed
        expr: shotover_last_reload_successful == 0
        labels: { severity: warning }
        annotations:
          summary: "Proxy {{ $labels.instance }} refused its files, and would not start with them."

      - alert: ShotoverCertificateExpires
        expr: shotover_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Certificate {{ $labels.subject }} in {{ $labels.file }} of {{ $labels.instance }} has under 14 days left."

      - alert: ShotoverAuditLogFails
        expr: sum by (instance, outcome) (increase(shotover_audit_failures_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Proxy {{ $labels.instance }} cannot write its audit log ({{ $labels.outcome }})."

      - alert: ShotoverMirrorLosesWrites
        expr: sum by (instance, chain, reason) (increase(shotover_tee_lost_writes_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tee {{ $labels.chain }} of {{ $labels.instance }} loses writes ({{ $labels.reason }}). See `migrate status`."

      - alert: ShotoverMirrorBehind
        expr: min_over_time(shotover_tee_queued_bytes[2m]) > 8 * 1024 * 1024
        labels: { severity: warning }
        annotations:
          summary: "The follower of Tee {{ $labels.chain }} of {{ $labels.instance }} is not keeping up."

      - alert: ShotoverMirrorRepairsLag
        expr: shotover_tee_repair_lag_seconds > 600
        labels: { severity: warning }
        annotations:
          summary: "Tee {{ $labels.chain }} of {{ $labels.instance }} has had writes to repair for over ten minutes."

      - alert: ShotoverMirrorMismatches
        expr: sum by (instance, chain) (rate(shotover_tee_mismatches_total[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The sides of Tee {{ $labels.chain }} of {{ $labels.instance }} answer differently. The log names the tables."
