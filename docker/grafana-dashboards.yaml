apiVersion: 1
providers:
  - name: fusedet
    options: {path: /dashboards}
