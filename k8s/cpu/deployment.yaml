apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusedet
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      containers:
        - name: fusedet
          env:
            - {name: FUSEDET_BACKEND, value: cpu}
          resources:
            requests: {cpu: 2, memory: 4Gi}
            limits: {cpu: 2, memory: 4Gi}
