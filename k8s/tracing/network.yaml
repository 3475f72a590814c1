# Lets the pods find a collector in the namespace `monitoring`, and send it OTLP over HTTP.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fusedet-tracing
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fusedet}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 4318}]
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports: [{port: 53, protocol: UDP}, {port: 53}]
