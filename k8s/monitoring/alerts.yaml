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
