apiVersion: apps/v1
kind: Deployment
metadata:
  name: fusedet
  labels: {app.kubernetes.io/name: fusedet}
spec:
  # An old pod gives up its GPU before a new one asks for it.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # Longer than an image pull and the start-up probe together.
  progressDeadlineSeconds: 2400
  selector:
    matchLabels: {app.kubernetes.io/name: fusedet}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fusedet}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause, --upload-timeout and --request-timeout, and a little more.
      terminationGracePeriodSeconds: 75
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: fusedet
          image: fusedet
          command: [fusedet, serve]
          envFrom:
            - configMapRef: {name: fusedet}
          env:
            - name: FUSEDET_API_KEY
              valueFrom:
                secretKeyRef: {name: fusedet, key: api-keys, optional: true}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
          # 25 minutes, since a pod builds its engine if none is stored.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 750
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 2
          # Longer than --hang-timeout, so that fusedet can first replace a process itself.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 4
          lifecycle:
            # Requests still arrive while the pod is being taken out of the Service.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: fusedet-models}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
        # For libraries. fusedet's own shared memory is sized by FUSEDET_SHARED_MEMORY_MB.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 128Mi}
