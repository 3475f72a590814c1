apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fusedet-models
spec:
  # ReadWriteOnce is enough where all pods run on one node.
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
