# Turns an overlay into a sweep's queue in a shared namespace. `foxfleet sweep --namespace` applies it.
# The three services become templates, which the Job's pods copy for each run.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# The namespace may hold other applications' objects.
namePrefix: foxfleet-
patches:
  - {path: job.yaml, target: {kind: Deployment, name: controller}, options: {allowKindChange: true}}
  - {path: role.yaml, target: {kind: Role, name: controller}}
  # The namespace is not ours, and each run gets its own Service, status and NetworkPolicy.
  - {path: delete.yaml, target: {kind: Namespace}}
  - {path: delete.yaml, target: {kind: Service, name: learner|replay}}
  - {path: delete.yaml, target: {kind: ConfigMap, name: status}}
  - {path: delete.yaml, target: {kind: NetworkPolicy, name: closed|learner|replay|services-stay-inside}}
  - target: {kind: Job, name: provision}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --prefix=foxfleet-}
  # The targets of the replacements below.
  - target: {kind: Deployment|StatefulSet, name: learner|replay|actor}
    patch: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: any, annotations: {foxfleet/replicas: "1"}}}
  - target: {kind: StatefulSet, name: learner}
    patch: |
      - {op: add, path: /spec/volumeClaimTemplates, value: [{metadata: {name: data}, spec: {}}]}
  # Omitted from the output. Each run gets a copy.
  - target: {kind: PersistentVolumeClaim, name: run}
    patch: |
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: run, annotations: {config.kubernetes.io/local-config: "true"}}
  # kustomize does not know that these fields name a Secret.
  - target: {kind: PodMonitor}
    patch: |
      - {op: replace, path: /spec/podMetricsEndpoints/0/tlsConfig/ca/secret/name, value: foxfleet-credentials}
      - {op: replace, path: /spec/podMetricsEndpoints/0/tlsConfig/cert/secret/name, value: foxfleet-credentials}
      - {op: replace, path: /spec/podMetricsEndpoints/0/tlsConfig/keySecret/name, value: foxfleet-credentials}
replacements:
  - source: {kind: PersistentVolumeClaim, name: run, fieldPath: spec}
    targets: [{select: {kind: StatefulSet, name: learner}, fieldPaths: [spec.volumeClaimTemplates.0.spec]}]
  - source: {kind: StatefulSet, name: replay, fieldPath: spec.replicas}
    targets: [{select: {kind: StatefulSet, name: replay}, fieldPaths: [metadata.annotations.foxfleet/replicas]}]
  - source: {kind: Deployment, name: actor, fieldPath: spec.replicas}
    targets: [{select: {kind: Deployment, name: actor}, fieldPaths: [metadata.annotations.foxfleet/replicas]}]
