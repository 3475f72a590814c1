# Gives each pod a name, such as fusedet-0.fusedet-pods. It has no labels, or the ServiceMonitor
# would scrape every pod twice.
apiVersion: v1
kind: Service
metadata:
  name: fusedet-pods
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: fusedet}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fusedet-cameras
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fusedet}
  policyTypes: [Egress]
  egress:
    # Your cameras' network and ports.
    - to:
        - ipBlock: {cidr: 192.0.2.0/24}
      ports: [{port: 554}]
    # The cluster's DNS, for cameras that have names.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports: [{port: 53, protocol: UDP}, {port: 53}]
