# For promtool. Each namespace but `well` has one trouble.
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'fusedet_ready{namespace="well",instance="a"}', values: 1+0x20}
      - {series: 'fusedet_ready{namespace="well",instance="b"}', values: 0+0x20}
      - {series: 'fusedet_requests_total{namespace="well",status="200"}', values: 0+1000x20}
      - {series: 'fusedet_requests_total{namespace="well",status="400"}', values: 0+500x20}
      - {series: 'fusedet_requests_total{namespace="well",status="429"}', values: 0+2x20}
      - {series: 'fusedet_requests_total{namespace="well",status="503"}', values: 0+2x20}
      - {series: 'fusedet_request_seconds_bucket{namespace="well",le="0.5"}', values: 0+1000x20}
      - {series: 'fusedet_request_seconds_bucket{namespace="well",le="+Inf"}', values: 0+1000x20}
      - {series: 'fusedet_restarts_total{namespace="well"}', values: 0+0x10 1+0x10}
      - {series: 'fusedet_gpu_memory_used_bytes{namespace="well"}', values: 50+0x20}
      - {series: 'fusedet_gpu_memory_total_bytes{namespace="well"}', values: 100+0x20}
      - {series: 'fusedet_ready{namespace="down"}', values: 0+0x20}
      - {series: 'fusedet_requests_total{namespace="failing",status="200"}', values: 0+100x20}
      - {series: 'fusedet_requests_total{namespace="failing",status="503"}', values: 0+5x20}
      - {series: 'fusedet_requests_total{namespace="busy",status="200"}', values: 0+100x20}
      - {series: 'fusedet_requests_total{namespace="busy",status="429"}', values: 0+5x20}
      - {series: 'fusedet_request_seconds_bucket{namespace="slow",le="1.0"}', values: 0+90x20}
      - {series: 'fusedet_request_seconds_bucket{namespace="slow",le="3.0"}', values: 0+100x20}
      - {series: 'fusedet_request_seconds_bucket{namespace="slow",le="+Inf"}', values: 0+100x20}
      - {series: 'fusedet_restarts_total{namespace="crashing"}', values: 0+1x20}
      - {series: 'fusedet_gpu_memory_used_bytes{namespace="full"}', values: 99+0x20}
      - {series: 'fusedet_gpu_memory_total_bytes{namespace="full"}', values: 100+0x20}
      - {series: 'fusedet_model_fallback{namespace="slower",recipe="tuned"}', values: 1+0x20}
      - {series: 'fusedet_model_load_failed{namespace="well"}', values: 0+0x20}
      - {series: 'fusedet_model_load_failed{namespace="stale"}', values: 1+0x20}
      - {series: 'fusedet_stream_up{namespace="well"}', values: 1+0x20}
      - {series: 'fusedet_stream_up{namespace="dark"}', values: 0+0x20}
      - {series: 'fusedet_stream_reconnections_total{namespace="dark"}', values: 0+6x20}
      - {series: 'fusedet_stream_up{namespace="flaky"}', values: 1+0x20}
      - {series: 'fusedet_stream_reconnections_total{namespace="flaky"}', values: 0+3x20}
      - {series: 'fusedet_stream_frames_total{namespace="well"}', values: 0+1000x20}
      - {series: 'fusedet_stream_dropped_frames_total{namespace="well"}', values: 0+10x20}
      - {series: 'fusedet_stream_frames_total{namespace="behind"}', values: 0+1000x20}
      - {series: 'fusedet_stream_dropped_frames_total{namespace="behind"}', values: 0+200x20}
      - {series: 'fusedet_stream_delay_seconds_bucket{namespace="late",le="1.0"}', values: 0+10x20}
      - {series: 'fusedet_stream_delay_seconds_bucket{namespace="late",le="3.0"}', values: 0+99x20}
      - {series: 'fusedet_stream_delay_seconds_bucket{namespace="late",le="+Inf"}', values: 0+99x20}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="FusedetDown",namespace="down"}', value: 1}
          - {labels: '{alertname="FusedetFailing",namespace="failing"}', value: 1}
          - {labels: '{alertname="FusedetOverloaded",namespace="busy"}', value: 1}
          - {labels: '{alertname="FusedetSlow",namespace="slow"}', value: 1}
          - {labels: '{alertname="FusedetRestarting",namespace="crashing"}', value: 1}
          - {labels: '{alertname="FusedetGpuMemoryLow",namespace="full"}', value: 1}
          - {labels: '{alertname="FusedetEngineFallback",namespace="slower"}', value: 1}
          - {labels: '{alertname="FusedetModelLoadFailed",namespace="stale"}', value: 1}
          - {labels: '{alertname="FusedetStreamDown",namespace="dark"}', value: 1}
          - {labels: '{alertname="FusedetStreamReconnecting",namespace="flaky"}', value: 1}
          - {labels: '{alertname="FusedetStreamDropping",namespace="behind"}', value: 1}
          - {labels: '{alertname="FusedetStreamLate",namespace="late"}', value: 1}
  - interval: 1m
    input_series:
      - {series: unrelated, values: 0+0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="FusedetDown"}', value: 1}
