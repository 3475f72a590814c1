# For prometheus-adapter's Helm chart: gives the autoscaler its metric.
rules:
  custom:
    - seriesQuery: fusedet_queue_depth{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {as: fusedet_queue_load}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
