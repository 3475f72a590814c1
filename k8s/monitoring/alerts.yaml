apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fusedet
spec:
  groups:
    - name: fusedet
      rules:
        - alert: FusedetDown
          expr: max by (namespace) (fusedet_ready) == 0 or absent(fusedet_ready)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No pod is ready. The pods' logs say whether an engine is being built.
        - alert: FusedetFailing
          expr: >-
            sum by (namespace) (rate(fusedet_requests_total{status=~"5.."}[5m]))
            / sum by (namespace) (rate(fusedet_requests_total[5m])) > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: Over 1% of requests fail. fusedet_refusals_total has the causes.
        - alert: FusedetOverloaded
          expr: >-
            sum by (namespace) (rate(fusedet_requests_total{status="429"}[5m]))
            / sum by (namespace) (rate(fusedet_requests_total[5m])) > 0.01
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: Over 1% of requests are refused for load. Add pods.
        - alert: FusedetSlow
          expr: >-
            histogram_quantile(0.99,
            sum by (namespace, le) (rate(fusedet_request_seconds_bucket[5m]))) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The p99 is over a second. fusedet_stage_seconds says where the time goes.
        - alert: FusedetRestarting
          expr: sum by (namespace, instance) (increase(fusedet_restarts_total[15m])) > 2
          labels: {severity: warning}
          annotations:
            summary: Processes keep ending. Read the pod's log, and run fusedet selftest on its node.
        - alert: FusedetGpuMemoryLow
          expr: fusedet_gpu_memory_used_bytes / fusedet_gpu_memory_total_bytes > 0.95
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The GPU's memory is nearly full. Lower --workers or --max-batch.
        - alert: FusedetEngineFallback
          expr: max by (namespace, model, recipe, precision, cause) (fusedet_model_fallback) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A model runs on a slower engine than it could. /v1/models gives the reason.
        - alert: FusedetModelLoadFailed
          expr: max by (namespace, model) (fusedet_model_load_failed) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A model's latest files cannot be loaded. /v1/models gives the reason.
        - alert: FusedetStreamDown
          expr: max by (namespace, stream) (fusedet_stream_up) == 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A camera gives no video. /v1/streams gives the cause.
        - alert: FusedetStreamReconnecting
          expr: >-
            sum by (namespace, stream) (increase(fusedet_stream_reconnections_total[15m])) > 10
            and max by (namespace, stream) (max_over_time(fusedet_stream_up[5m])) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A camera keeps coming and going. Check its network.
        - alert: FusedetStreamDropping
          expr: >-
            sum by (namespace, stream) (rate(fusedet_stream_dropped_frames_total[5m]))
            > 0.1 * sum by (namespace, stream) (rate(fusedet_stream_frames_total[5m]))
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A stream drops over one frame for every ten that it detects. Lower its fps, or add pods.
        - alert: FusedetStreamLate
          expr: >-
            histogram_quantile(0.99,
            sum by (namespace, stream, le) (rate(fusedet_stream_delay_seconds_bucket[5m]))) > 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: A stream's p99 delay is over a second. Lower --max-queue, or add pods.
