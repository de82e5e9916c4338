# promtool test rules alerts.test.yml.
rule_files: [alerts.yml]
tests:
  - name: sensors
    interval: 1m
    input_series:
      - {series: 'vsensor_channel_health{stream="s", channel="dead", health="stuck", instance="a"}', values: 1 1 stale}
      - {series: 'vsensor_channel_health{stream="s", channel="dead", health="missing", instance="a"}', values: _ _ 1x4}
      - {series: 'vsensor_channel_health{stream="s", channel="dead", health="missing", instance="b"}', values: _ _ 1x4}
      - {series: 'vsensor_channel_health{stream="s", channel="blip", health="missing"}', values: 1 1 stale}
      - {series: 'vsensor_channel_health_changes{stream="s", channel="blip"}', values: 50+2x5}
      - {series: 'vsensor_channel_health{stream="s", channel="off", health="disabled"}', values: 1x5}
      - {series: 'vsensor_channel_health{stream="s", channel="odd", health="suspect"}', values: 1x5}
      - {series: 'vsensor_channel_health{stream="s", channel="clips", health="ok"}', values: 1x5}
      - {series: 'vsensor_channel_health_changes{stream="s", channel="clips"}', values: 30+30x5}
    alert_rule_test:
      - {alertname: SensorFailed, eval_time: 0m}
      - alertname: SensorFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {stream: s, channel: dead, severity: warning}
            exp_annotations: {summary: "dead of s has failed, or keeps failing."}
          - exp_labels: {stream: s, channel: clips, severity: warning}
            exp_annotations: {summary: "clips of s has failed, or keeps failing."}
      - alertname: SensorSuspect
        eval_time: 1m
        exp_alerts:
          - exp_labels: {stream: s, channel: odd, severity: warning}
            exp_annotations: {summary: "odd of s is in doubt, and is still served as measured."}

  - name: streams
    interval: 1m
    input_series:
      - {series: 'vsensor_stream_alert{stream="s", alert="strong_motion"}', values: 0 1 0 0}
      - {series: 'vsensor_stream_alert{stream="s", alert="model_mismatch"}', values: 0 0 1 1}
      - {series: 'vsensor_stream_stale{stream="s"}', values: 1 0 1 1}
    alert_rule_test:
      - {alertname: StrongMotion, eval_time: 2m}
      - alertname: StrongMotion
        eval_time: 1m
        exp_alerts:
          - exp_labels: {stream: s, severity: critical}
            exp_annotations: {summary: s has moved more than at any time in training.}
      - {alertname: ModelMismatch, eval_time: 1m}
      - alertname: ModelMismatch
        eval_time: 2m
        exp_alerts:
          - exp_labels: {stream: s, severity: warning}
            exp_annotations: {summary: s does not behave as in training. The structure or its load may have changed.}
      - {alertname: StreamStale, eval_time: 2m}
      - alertname: StreamStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {stream: s, severity: critical}
            exp_annotations: {summary: s gets no rows.}

  - name: services
    interval: 1m
    input_series:
      - {series: 'vsensor_disk_free_bytes{instance="filling"}', values: 100000-50x60}
      - {series: 'vsensor_disk_free_bytes{instance="roomy"}', values: 100000-5x60}
      - {series: 'vsensor_disk_free_bytes{instance="tight"}', values: 900x60}
      - {series: 'vsensor_disk_reserve_bytes{instance="filling"}', values: 500x60}
      - {series: 'vsensor_disk_reserve_bytes{instance="roomy"}', values: 500x60}
      - {series: 'vsensor_disk_reserve_bytes{instance="tight"}', values: 500x60}
      - {series: 'vsensor_ready{instance="roomy"}', values: 1 1 0 0}
      - {series: 'up{job="vsensor", instance="away"}', values: 1 1 0 0}
    alert_rule_test:
      - {alertname: DiskFilling, eval_time: 20m}
      - alertname: DiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: filling, severity: warning}
            exp_annotations: {summary: "The disk of filling is nearly full, or will be in two days."}
          - exp_labels: {instance: tight, severity: warning}
            exp_annotations: {summary: "The disk of tight is nearly full, or will be in two days."}
      - {alertname: NotStoring, eval_time: 2m}
      - alertname: NotStoring
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: roomy, severity: critical}
            exp_annotations: {summary: "roomy is away, or refuses frames."}
          - exp_labels: {job: vsensor, instance: away, severity: critical}
            exp_annotations: {summary: "away is away, or refuses frames."}
