apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
components: [../settings]
patches:
  - path: deployment.yaml
  # An H100 holds this many images at about half of its peak.
  - target: {kind: HorizontalPodAutoscaler}
    patch: '[{"op": "replace", "path": "/spec/metrics/0/pods/target/averageValue", "value": "48"}]'
