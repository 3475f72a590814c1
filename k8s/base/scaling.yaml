apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fusedet
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: fusedet}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fusedet
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fusedet}
  minReplicas: 1
  maxReplicas: 4
  metrics:
    # From ../monitoring/adapter-values.yaml. The target suits two CPU cores.
    - type: Pods
      pods:
        metric: {name: fusedet_queue_load}
        target: {type: AverageValue, averageValue: "2"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600}
