apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fusedet
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fusedet}
  endpoints:
    - {port: http, path: /metrics, interval: 10s}
