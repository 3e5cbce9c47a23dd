# The learner on one NVIDIA GPU, and shards sized for a replay.memory of 4GiB.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - {name: foxfleet-learner, newName: foxfleet-learner-cuda}
patches:
  - path: learner.yaml
  - path: replay.yaml
  - target: {kind: StatefulSet, name: replay}
    patch: |
      - {op: replace, path: /spec/volumeClaimTemplates/0/spec/resources/requests/storage, value: 10Gi}
  # An argument, so that it still applies when an overlay replaces the config. `auto` would fall back to the CPU.
  - target: {kind: StatefulSet, name: learner}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --set=learner.device=cuda}
