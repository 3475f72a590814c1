apiVersion: v1
kind: Service
metadata:
  name: fusedet
  labels: {app.kubernetes.io/name: fusedet}
spec:
  selector: {app.kubernetes.io/name: fusedet}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fusedet
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fusedet}
  # There is no egress rule: the pods connect to nothing.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: http}, {port: grpc}]
      from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {fusedet-client: "true"}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
