apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusedet
spec:
  # Change it here, not with `kubectl scale`: kustomize copies it to FUSEDET_SHARDS.
  replicas: 2
  template:
    spec:
      containers:
        - name: fusedet
          env:
            - {name: FUSEDET_STREAMS, value: /etc/fusedet/streams.toml}
            - {name: FUSEDET_SHARDS, value: "1"}
            - name: FUSEDET_SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: streams, mountPath: /etc/fusedet, readOnly: true}
            - {name: passwords, mountPath: /etc/cameras, readOnly: true}
      volumes:
        - name: streams
          configMap: {name: fusedet-streams}
        - name: passwords
          secret: {secretName: fusedet-cameras, optional: true}
