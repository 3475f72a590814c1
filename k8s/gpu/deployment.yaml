apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusedet
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: fusedet
          env:
            - {name: FUSEDET_BACKEND, value: tensorrt}
            # `video` brings the hardware JPEG decoder.
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility,video"}
          resources:
            requests: {cpu: 8, memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
