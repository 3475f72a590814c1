# Edit this file: it is shared by the Deployment, the Job and the upload pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  # Your build of docker/Dockerfile.gpu, or of Dockerfile.cpu for the CPU overlay.
  - {name: fusedet, newName: fusedet, newTag: 0.1.0}
# The name gets a hash, so a change rolls the pods and `kubectl rollout undo` takes it back.
configMapGenerator:
  - name: fusedet
    literals:
      - FUSEDET_MODEL=/models/v1/yolo11n.onnx
      - FUSEDET_CACHE_DIR=/models/cache
      - FUSEDET_HOST=0.0.0.0
      - FUSEDET_PORT=8000
      - FUSEDET_GRPC_PORT=8001
      - FUSEDET_WATCH=true
      # For tracing, apply ../tracing too.
      # - FUSEDET_TRACE_ENDPOINT=http://otel-collector.monitoring:4318
      - FUSEDET_SHARED_MEMORY_MB=32
      - HOME=/tmp
