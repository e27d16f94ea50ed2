# Run with `promtool test rules alerts.test.yaml`. Proxy `well` must set off nothing, and proxy `ill` everything.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="shotover", instance="well"}', values: 1x20 }
      - { series: 'up{job="shotover", instance="ill"}', values: 0x20 }
      - { series: 'shotover_build_info{instance="well"}', values: 1x20 }
      - { series: 'shotover_build_info{instance="ill"}', values: 1x20 }
      - { series: 'shotover_build_info{instance="ill and blind"}', values: 1x20 }
      - { series: 'shotover_node_up{instance="well", node="a", rack="r"}', values: 1x20 }
      - { series: 'shotover_node_up{instance="ill", node="a", rack="r"}', values: 0x20 }
      - { series: 'shotover_node_up{instance="ill", node="of the mirror", rack="r"}', values: 1x20 }
      - { series: 'shotover_source_nodes_up{instance="well", source="s"}', values: 1x20 }
      - { series: 'shotover_source_nodes_up{instance="ill", source="s"}', values: 0x20 }
      - { series: 'shotover_tee_lost_writes_total{instance="well", chain="c", reason="failed"}', values: 7x20 }
      - { series: 'shotover_tee_lost_writes_total{instance="ill", chain="c", reason="failed"}', values: 0+1x20 }
      - { series: 'shotover_tee_queued_bytes{instance="well", chain="c"}', values: 50000x20 }
      - { series: 'shotover_tee_queued_bytes{instance="ill", chain="c"}', values: 60000000x20 }
      - { series: 'shotover_tee_repair_lag_seconds{instance="well", chain="c"}', values: 2x20 }
      - { series: 'shotover_tee_repair_lag_seconds{instance="ill", chain="c"}', values: 0+60x20 }
      - { series: 'shotover_tee_mismatches_total{instance="well", chain="c"}', values: 0+2x20 }
      - { series: 'shotover_tee_mismatches_total{instance="ill", chain="c"}', values: 0+600x20 }
      - { series: 'shotover_errors_total{source="well", code="invalid"}', values: 0+50x20 }
      - { series: 'shotover_errors_total{source="ill", code="read_timeout"}', values: 0+2x20 }
      - { series: 'shotover_request_duration_seconds_count{source="well"}', values: 0+100x20 }
      - { series: 'shotover_request_duration_seconds_count{source="ill"}', values: 0+100x20 }
      - { series: 'shotover_request_duration_seconds_bucket{source="well", le="0.262144"}', values: 0+100x20 }
      - { series: 'shotover_request_duration_seconds_bucket{source="well", le="+Inf"}', values: 0+100x20 }
      - { series: 'shotover_request_duration_seconds_bucket{source="ill", le="1.048576"}', values: 0+90x20 }
      - { series: 'shotover_request_duration_seconds_bucket{source="ill", le="+Inf"}', values: 0+100x20 }
      - { series: 'shotover_limit_refusals_total{instance="well", limit="max_pools"}', values: 7x20 }
      - { series: 'shotover_limit_refusals_total{instance="ill", limit="max_pools"}', values: 0+1x20 }
      - { series: 'shotover_shedding_requests_total{instance="well", outcome="delayed"}', values: 0+9x20 }
      - { series: 'shotover_shedding_requests_total{instance="ill", outcome="shed"}', values: 0+9x20 }
      - { series: 'shotover_client_connections{instance="well"}', values: 50x20 }
      - { series: 'shotover_client_connections{instance="ill"}', values: 95x20 }
      - { series: 'shotover_client_connections_limit{instance="well"}', values: 100x20 }
      - { series: 'shotover_client_connections_limit{instance="ill"}', values: 100x20 }
      - { series: 'shotover_last_reload_successful{instance="well"}', values: 1x20 }
      - { series: 'shotover_last_reload_successful{instance="ill"}', values: 0x20 }
      - { series: 'shotover_certificate_expiry_timestamp_seconds{instance="well"}', values: 1300000x20 }
      - { series: 'shotover_certificate_expiry_timestamp_seconds{instance="ill"}', values: 1200000x20 }
      - { series: 'shotover_audit_failures_total{instance="well", outcome="refused"}', values: 7x20 }
      - { series: 'shotover_audit_failures_total{instance="ill", outcome="dropped"}', values: 0+1x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="ShotoverDown"}', value: 1 }
          - { labels: '{alertname="ShotoverHasNoNode"}', value: 2 }
          - { labels: '{alertname="ShotoverNodeDown"}', value: 1 }
          - { labels: '{alertname="ShotoverErrors"}', value: 1 }
          - { labels: '{alertname="ShotoverSlowRequests"}', value: 1 }
          - { labels: '{alertname="ShotoverLimitReached"}', value: 1 }
          - { labels: '{alertname="ShotoverShedsLoad"}', value: 1 }
          - { labels: '{alertname="ShotoverNearConnectionLimit"}', value: 1 }
          - { labels: '{alertname="ShotoverReloadFailed"}', value: 1 }
          - { labels: '{alertname="ShotoverCertificateExpires"}', value: 1 }
          - { labels: '{alertname="ShotoverAuditLogFails"}', value: 1 }
          - { labels: '{alertname="ShotoverMirrorLosesWrites"}', value: 1 }
          - { labels: '{alertname="ShotoverMirrorBehind"}', value: 1 }
          - { labels: '{alertname="ShotoverMirrorRepairsLag"}', value: 1 }
          - { labels: '{alertname="ShotoverMirrorMismatches"}', value: 1 }
      - expr: ALERTS{instance="well"} or ALERTS{source="well"}
        eval_time: 15m
        exp_samples: []
