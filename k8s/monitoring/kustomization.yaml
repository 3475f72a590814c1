# Needs the Prometheus Operator. Its `release` label is kube-prometheus-stack's usual selector.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service-monitor.yaml, alerts.yaml]
labels:
  - pairs: {release: kube-prometheus-stack}
configMapGenerator:
  - name: fusedet-dashboard
    files: [fusedet.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
