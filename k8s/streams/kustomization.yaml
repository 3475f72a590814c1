# In place of ../gpu, for a server that watches cameras. For the CPU, build on ../cpu instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gpu, network.yaml]
configMapGenerator:
  - name: fusedet-streams
    files: [streams.toml]
patches:
  - path: pods.yaml
  # A StatefulSet numbers its pods, and each pod's number is its shard.
  - target: {kind: Deployment}
    options: {allowKindChange: true}
    patch: |-
      - {op: replace, path: /kind, value: StatefulSet}
      - {op: remove, path: /spec/strategy}
      - {op: remove, path: /spec/progressDeadlineSeconds}
      - {op: add, path: /spec/serviceName, value: fusedet-pods}
      - {op: add, path: /spec/podManagementPolicy, value: Parallel}
  # Another number of pods would move the cameras.
  - patch: |-
      {$patch: delete, apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: fusedet}}
replacements:
  - source: {kind: StatefulSet, fieldPath: spec.replicas}
    targets:
      - select: {kind: StatefulSet}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=FUSEDET_SHARDS].value"]
