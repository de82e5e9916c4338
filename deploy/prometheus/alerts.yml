# Every replica reports every stream, so the streams' rules drop the instance.
groups:
  - name: vsensor
    rules:
      - alert: SensorFailed
        # A clipped or loose sensor is ok much of the time, so one whose health keeps changing counts too.
        expr: |
          max by (job, stream, channel) (
            vsensor_channel_health{health=~"missing|stuck|clipped|out_of_range"}
            or delta(vsensor_channel_health_changes[2m]) >= 10
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.channel }} of {{ $labels.stream }} has failed, or keeps failing."
      - alert: SensorSuspect
        expr: max by (job, stream, channel) (vsensor_channel_health{health="suspect"})
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.channel }} of {{ $labels.stream }} is in doubt, and is still served as measured."
      - alert: StrongMotion
        expr: max by (job, stream) (vsensor_stream_alert{alert="strong_motion"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} has moved more than at any time in training."
      - alert: ModelMismatch
        expr: max by (job, stream) (vsensor_stream_alert{alert="model_mismatch"}) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} does not behave as in training. The structure or its load may have changed."
      - alert: StreamStale
        expr: max by (job, stream) (vsensor_stream_stale) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} gets no rows."
      - alert: DiskFilling
        expr: |
          vsensor_disk_free_bytes < 2 * vsensor_disk_reserve_bytes
          or predict_linear(vsensor_disk_free_bytes[6h], 2 * 86400) < vsensor_disk_reserve_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is nearly full, or will be in two days."
      - alert: NotStoring
        # Without Redis there are no figures of the streams, so their rules fall silent.
        expr: vsensor_ready == 0 or up{job="vsensor"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is away, or refuses frames."
